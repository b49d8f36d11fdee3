# SFTP_HOST=... SFTP_USER=... SFTP_KEY_FILE=... SFTP_HOST_KEY=SHA256:... ferrybus run shop-orders
#
# Each partner has a file of their own.

include: partners/*.yaml

connections:
  erp: {type: file, path: erp/import}
