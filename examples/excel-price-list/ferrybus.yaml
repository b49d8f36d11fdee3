# Turn a supplier's Excel price list into JSON for the web shop:
#   ferrybus run prices
# The workbook has a title above its header, article numbers shown as 00417, dates, and a formula.

transfers:
  prices:
    source:
      type: file
      path: in
      match: "*.xlsx"
      quiet_for: "${QUIET_FOR:-5s}"
      after: {move_to: done}
      reject_to: rejected         # a list with a cell such as #N/A goes there, with the reason
    steps:
      - type: convert
        from: xlsx
        to: json
        read: {sheet: Prices}     # the other sheet has the terms of delivery
    destination: {type: file, path: shop, if_exists: overwrite}
    tests:
      - {input: samples/prices.xlsx, output: samples/prices.json}
