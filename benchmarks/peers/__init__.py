"""ferrybus beside rclone, lftp and OpenSSH's sftp: `python -m benchmarks.peers --help`."""
