# ferrybus run invoices
#
# Each batch is cut into parts of two rows, which are stored in a table of another program's database.

transfers:
  invoices:
    source:
      type: file
      path: batches
      quiet_for: ${QUIET_FOR:-5s}
      after: keep
    steps:
      - {type: "split:Split", lines: 2}
    destination:
      type: table:Table
      database: invoices.sqlite
      path: new
    tests:
      - {input: batches/january.csv, output: samples/parts}
