connections:
  supplier:
    type: sftp
    host: 127.0.0.1
    port: $port
    user: demo
    key_file: id_ed25519
    host_key: $fingerprint
transfers:
  orders:
    source: {type: file, path: outbox, match: "*.xml", quiet_for: 200ms, after: delete}
    steps:
      - {type: backup, path: "backup/%Date%"}
      - {type: xslt, stylesheet: sheets/to-supplier.xsl}
      - {type: encoding, from: utf-8, to: iso-8859-1}
    destination: {connection: supplier, path: /in, name: "%SourceFileName%_%Date%.csv"}
