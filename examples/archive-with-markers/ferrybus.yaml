# ferrybus run payroll
#
# The payroll system writes NAME.csv and then NAME.ok. The ledger reads the files in order, each once its
# own marker is there. north.csv goes; south.csv waits until you create export/south.ok.

transfers:
  payroll:
    timezone: Europe/Helsinki
    order: oldest
    source:
      type: file
      path: export
      match: "*.csv"
      marker: "%SourceFileName%.ok"
      after: {move_to: "archive/%Year%-%Month%"}
    destination:
      type: file
      path: ledger
      name: "payroll_%Sequence%.csv"
      marker: "*.ready"
    tests:
      - {input: samples/north.csv, name: payroll_1.csv}
