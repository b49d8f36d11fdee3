# Example traffic. All partners are SFTP servers in the demo's own process, except shop-harbour, which is down.
x-sftp: &sftp {type: sftp, host: 127.0.0.1, user: demo}

connections:
  bank: {<<: *sftp, $bank}
  supplier: {<<: *sftp, $supplier}
  shop-airport: {<<: *sftp, $airport}
  shop-centre: {<<: *sftp, $centre}
  shop-harbour: {<<: *sftp, $harbour}
  erp: {type: file, path: erp}
  accounting: {type: file, path: accounting}

groups:
  shops: [shop-airport, shop-centre, shop-harbour]

transfers:
  orders:
    continuous: true
    source: {connection: erp, path: orders, match: "*.xml", quiet_for: 0s, after: delete}
    steps:
      - {type: xslt, stylesheet: to-supplier.xsl}
      - {type: encoding, from: utf-8, to: iso-8859-1}
    destination: {connection: supplier, path: /in, name: "%SourceFileName%.csv", if_exists: number}
    retain: 7d

  payments:
    schedule: {every: 30s}
    source: {connection: erp, path: payments, quiet_for: 0s, after: delete}
    destination: {connection: bank, path: /in, if_exists: number}
    retain: 90d

  sales:
    source: {connection: shops, path: /out, quiet_for: 0s, after: delete}
    destination: {type: file, path: "gathered/%SourceConnection%"}
    expect: {by: "06:00"}
    retries: 0

  bookings:
    source: {type: file, path: gathered, subfolders: true, quiet_for: 0s, after: delete, batch: {name: "sales_%Date%.zip"}}
    destination: {connection: accounting, if_exists: number}
    retain: 7d

  prices:
    schedule: {at: "05:30", weekdays: mon-sat}
    source: {connection: erp, path: prices, quiet_for: 0s, after: delete}
    destination: {connection: shops, path: /in}
    retries: 0

routines:
  close-of-day:
    schedule: {every: 2m}
    tasks:
      gather: {type: transfer, transfer: sales}
      book: {type: transfer, transfer: bookings, after: {gather: always}}
      report: {type: shell, command: [echo, The sales are booked.], after: {book: succeeded}}
      warn: {type: shell, command: [echo, A shop did not answer.], after: {gather: failed}}
      all-clear: {type: shell, command: [echo, Every shop has answered.], after: {gather: succeeded}}

addins:
  audit: {type: jsonl, path: audit.jsonl}
