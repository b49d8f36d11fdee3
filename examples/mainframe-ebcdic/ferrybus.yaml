# ORDERS_BUS='Endpoint=sb://...' FTP_HOST=... FTP_USER=... FTP_PASSWORD=... ferrybus run orders
#
# Each message is a few lines of UTF-8 text. It reaches the host as 80-byte EBCDIC records, and leaves the queue
# only then. A message with a longer line, or a character that the code page lacks, is not sent.
#
# The files go to a z/OS UNIX folder, where they can be renamed into place. For data sets, see docs/how-to/ftp.md.

connections:
  orders: {type: servicebus, connection_string: "${ORDERS_BUS}", queue: orders, wait: "${ORDERS_WAIT:-5s}"}
  host:
    type: ftp
    host: ${FTP_HOST}
    port: ${FTP_PORT:-21}
    user: ${FTP_USER}
    password: ${FTP_PASSWORD}
    tls: ${FTP_TLS:-explicit}
    transfer_type: binary   # the step has converted the text, so the server must not

transfers:
  orders:
    source: {connection: orders}
    steps:
      # 1143 is Finnish and Swedish EBCDIC with the euro sign. Ask for the host's CCSID.
      - {type: encoding, from: utf-8, to: ibm1143, to_records: 80}
    destination:
      connection: host
      path: orders/in
      name: "ORD%Sequence%.DAT"
    tests:
      - {input: samples/order.txt, output: samples/order.dat, name: ORD1.DAT}
      - {input: samples/too-long.txt, fails: "80"}
