# One inbox gets orders, stock lists and whatever else people put there. Each file goes where its content belongs:
#   ferrybus run inbound

transfers:
  inbound:
    source:
      type: file
      path: inbox
      quiet_for: "${QUIET_FOR:-5s}"
      after: {move_to: "done/%Date%"}
      reject_to: rejected         # for broken XML, which no route can look into
    routes:
      erp:                        # orders, as JSON, numbered on from the tool that sent them before
        when: {xpath: /Order}
        steps:
          - {type: extract, values: {order: {xpath: /Order/Id}}}
          - {type: convert, from: xml, to: json, read: {lists: [Line]}}
        sequence: {start: 4712}
        destination: {type: file, path: erp, name: "%Sequence:5%_%Value:order%.json"}
      warehouse:                  # the urgent ones among them, as they came
        when: {xpath: "/Order[@urgent = 'yes']"}
        destination: {type: file, path: warehouse}
      stock:                      # stock lists are known by their header, whatever they are called
        when: {regex: '\Aarticle;stock\b'}
        steps:
          - {type: convert, from: csv, to: json}
        destination: {type: file, path: shop, name: stock.json, if_exists: overwrite}
      rest:
        when: otherwise
        destination: {type: file, path: unknown, if_exists: number}
    order: name
    expect: {by: "18:00", routes: stock}
    tests:
      - {input: samples/order.dat, route: erp, output: samples/order.json, name: 04712_0018.json}
      - {input: samples/urgent.dat, route: [erp, warehouse]}
      - {input: samples/stock.dat, route: stock, output: samples/stock.json}
      - {input: samples/note.txt, route: rest}
