# SFTP_HOST=... SFTP_USER=... SFTP_KEY_FILE=... SFTP_HOST_KEY=SHA256:... ferrybus run payments

connections:
  bank:
    type: sftp
    host: ${SFTP_HOST}
    port: ${SFTP_PORT:-22}
    user: ${SFTP_USER}
    key_file: ${SFTP_KEY_FILE}
    host_key: ${SFTP_HOST_KEY}

transfers:
  payments:
    source:
      type: file
      path: outbox
      match: "*.xml"
      quiet_for: ${QUIET_FOR:-5s}
      after: delete
    steps:
      - {type: backup, path: "backup/%Date%", purge_after: 90d}
      - {type: xslt, stylesheet: sheets/to-bank.xsl, parameters: {customer: "001"}}
      - {type: encoding, from: utf-8, to: iso-8859-1, newline: crlf}
    destination:
      connection: bank
      path: payments/in
      name: "%SourceFileName%_%Date%.txt"
    tests:                        # `ferrybus test` needs neither the bank nor the variables
      - {input: samples/batch-17.xml, output: samples/batch-17.txt, name: batch-17_2030-01-15.txt}
