# Turn a customer's EDIFACT orders into XML for the ERP:
#   ferrybus run orders
# To give the XML the ERP's own layout, add an `xslt` step after `convert`.

transfers:
  orders:
    source:
      type: file
      path: in
      match: "*.edi"
      quiet_for: "${QUIET_FOR:-5s}"
      after: {move_to: done}
      reject_to: rejected         # an interchange that is cut short or miscounted goes there, with the reason
    steps:
      - {type: convert, from: edifact, to: xml}
    destination: {type: file, path: erp}
    tests:
      - {input: samples/order.edi, output: samples/order.xml}
      - {input: samples/cut-short.edi, fails: UNT}
