# Each night, fetch every shop's sales and hand them to accounting as one archive:
#   ferrybus run nightly
# `ferrybus serve` keeps the schedule, and reports each shop whose file has not come by 06:00.

connections:                      # for real shops: {type: sftp, host: ..., user: ..., key_file: ...}
  north: {type: file, path: shops/north}
  south: {type: file, path: shops/south}

groups:
  shops: [north, south]

transfers:
  gather:
    source:
      connection: shops
      path: out
      match: "*.csv"
      quiet_for: "${QUIET_FOR:-5s}"
      after: {move_to: "sent/%Date%"}
      reject_to: rejected         # the shop finds its file there, with the reason
    steps:
      - {type: validate, checksum: "*.sha256"}
    destination: {type: file, path: "gathered/%SourceConnection%", if_exists: number}
    expect: {by: "06:00"}         # counted for each shop
    tests:                        # each sample has its checksum file beside it
      - {input: samples/sales.csv, member: south, name: south/sales.csv}
      - {input: samples/damaged.csv, fails: damaged.sha256}

  pack:
    source:
      type: file
      path: gathered
      subfolders: true
      quiet_for: 0s               # `gather` makes each file appear whole
      after: delete
      batch: {name: "shops_%Date%.zip"}
    destination: {type: file, path: accounting, if_exists: number}
    tests:
      - {input: samples/sales.csv, name: shops_2030-01-15.zip}

routines:
  nightly:
    schedule: {at: ["02:00"]}
    tasks:
      gather: {type: transfer, transfer: gather}
      pack: {type: transfer, transfer: pack, after: {gather: always}}   # one shop's trouble holds up no other
