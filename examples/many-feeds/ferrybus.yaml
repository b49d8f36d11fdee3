# 300 feeds from five templates, for a test and a live system:
#   ferrybus check --env test
#   ferrybus test --env live               # needs neither the servers nor their passwords
#   ferrybus explain orders-07 --env live
#   ferrybus run orders-01 --env test

include: [templates.yaml, feeds/*.yaml]

connections:
  erp: {type: file}
  bank: {}                        # each environment says what these two are
  partners: {}

environments:
  live:
    connections:
      erp: {path: /srv/erp}
      bank: {type: sftp, host: sftp.bank.example, user: acme, password: "${BANK_PASSWORD}"}
      partners: {type: sftp, host: hub.acme.example, user: bus, password: "${HUB_PASSWORD}"}
  test:
    state: .ferrybus-test
    connections:
      erp: {path: sandbox/erp}
      bank: {type: file, path: sandbox/bank}
      partners: {type: file, path: sandbox/partners}
    templates:
      payments: {retain: null}
      statements: {expect: null}  # no bank sends any here
