templates:
  payments:
    owner: treasury@acme.example
    schedule: {every: 15m, weekdays: mon-fri}
    retain: 90d
    duplicates: 7d
    source: {connection: erp, path: "out/%TransferName%", match: "*.txt", after: {move_to: "sent/%TransferName%"}}
    steps:
      - {type: encoding, from: utf-8, to: iso-8859-1, newline: crlf}
    destination: {connection: bank, path: in, name: "%TransferName%_%Sequence:5%.txt"}
    tests: [{input: samples/payments.txt, output: samples/payments.out}]

  statements:
    owner: treasury@acme.example
    schedule: {at: "06:00", weekdays: mon-fri}
    expect: {by: "07:00", weekdays: mon-fri}
    source: {connection: bank, path: "out/%TransferName%", match: "*.xml", after: delete}
    steps:
      - {type: validate, xml: true}
    destination: {connection: erp, path: "in/%TransferName%"}
    tests:
      - {input: samples/statement.xml, name: statement.xml}
      - {input: samples/cut-off.xml, fails: true}

  orders:
    owner: sales@acme.example
    schedule: {every: 5m}
    source: {connection: partners, path: "%TransferName%", match: "*.csv", quiet_for: "${QUIET_FOR:-5s}", after: delete}
    steps:
      - {type: convert, from: csv, to: json}
    destination: {connection: erp, path: "in/%TransferName%"}
    tests: [{input: samples/orders.csv, output: samples/orders.json}]

  invoices:
    owner: billing@acme.example
    schedule: {at: "22:00"}
    source: {connection: erp, path: "out/%TransferName%", match: "*.csv", after: delete}
    steps:
      - {type: gzip}
    destination: {connection: partners, path: "%TransferName%"}
    tests: [{input: samples/orders.csv, name: orders.csv.gz}]

  prices:
    like: invoices
    owner: sales@acme.example
    steps: []
    destination: {name: prices.csv, if_exists: overwrite}
    tests: [{input: samples/orders.csv, name: prices.csv}]
