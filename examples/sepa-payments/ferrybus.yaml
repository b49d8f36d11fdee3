# Make your key, give keys/acme.asc to the bank, and save the bank's public key as keys/bank.asc:
#   mkdir -m 700 keys
#   gpg --quick-generate-key "Acme payments" default default 2y
#   gpg --armor --output keys/acme.key --export-secret-keys "Acme payments"
#   gpg --armor --output keys/acme.asc --export "Acme payments"
# To try it without a bank, copy keys/acme.asc to keys/bank.asc.
# Set PGP_PASSPHRASE, SFTP_HOST, SFTP_USER, SFTP_KEY_FILE and SFTP_HOST_KEY (SHA256:...). Then:
#   ferrybus user add dana --role operator      two people approve a large payment, so add two
#   ferrybus run payments
#   ferrybus run bank-status                    fetches the bank's answers, such as samples/pain.002.xml
#   ferrybus status                             shows what waits for a person, and the command for it

connections:
  bank:
    type: sftp
    host: ${SFTP_HOST}
    port: ${SFTP_PORT:-22}
    user: ${SFTP_USER}
    key_file: ${SFTP_KEY_FILE}
    host_key: ${SFTP_HOST_KEY}

calendars:
  target: {country: TARGET}           # the days when euro payments are not settled

transfers:
  payments:
    timezone: Europe/Berlin
    source:
      type: file
      path: outbox
      match: "*.xml"
      quiet_for: ${QUIET_FOR:-5s}
      after: {move_to: "sent/%Date%"}
    not_after: ${CUT_OFF:-15:30}      # a later payment is held
    duplicates: 30d                   # and so is one that has gone before
    steps:
      - {type: validate, xsd: pain.001.xsd}
      - type: extract
        values:
          message: {xpath: //GrpHdr/MsgId, required: true}
          total: {xpath: sum(//InstdAmt)}
      # The amounts themselves, since a file may lack its control sum or have a wrong one.
      - {type: approve, when: {xpath: "sum(//InstdAmt) > 100000"}, approvers: 2}
      - type: pgp_encrypt
        recipients: keys/bank.asc
        sign_key_file: keys/acme.key
        passphrase: ${PGP_PASSPHRASE}
    destination:
      connection: bank
      path: payments/in
      marker: "*.done"                # the bank takes a file once this is there
    reply:                            # check these codes against your bank's guide
      from: bank-status
      key: message
      refused_if: {xpath: "(//GrpSts | //PmtInfSts | //TxSts)[. = 'RJCT' or . = 'PART']"}
      pending_if: {value: {status: [RCVD, ACTC, PDNG]}}
      accepted_if: {value: {status: [ACCP, ACSP, ACSC]}}
      order_by: created
      within: 2h
    schedule: {at: ["06:30", "12:30"], weekdays: mon-fri, except: target}
    expect: {by: "13:00"}             # else a file.missing error, which a monitor mails
    tests:                            # `ferrybus test` needs no keys
      - {input: samples/small.xml, needs_approval: false, name: small.xml.pgp}
      - {input: samples/large.xml, needs_approval: true}

  bank-status:
    source:
      connection: bank
      path: payments/status
      match: "*.pgp"
      quiet_for: ${QUIET_FOR:-5s}
      after: delete
    steps:
      - type: pgp_decrypt
        key_file: keys/acme.key
        passphrase: ${PGP_PASSPHRASE}
        signers: keys/bank.asc        # only an answer that the bank has signed counts
      - type: extract
        values:
          message: {xpath: //OrgnlGrpInfAndSts/OrgnlMsgId}
          status: {xpath: //GrpSts}
          created: {xpath: //GrpHdr/CreDtTm}
          reason: {xpath: "concat(//StsRsnInf/Rsn/Cd, ' ', //StsRsnInf/AddtlInf)"}
    destination: {type: file, path: status, if_exists: number}
    schedule: {every: 5m}
