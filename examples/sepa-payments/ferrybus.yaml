# Make your key, give keys/acme.asc to the bank, and save the bank's public key as keys/bank.asc:
#   mkdir -m 700 keys
#   gpg --quick-generate-key "Acme payments" default default 2y
#   gpg --armor --output keys/acme.key --export-secret-keys "Acme payments"
#   gpg --armor --output keys/acme.asc --export "Acme payments"
# To try it without a bank, copy keys/acme.asc to keys/bank.asc. Then:
# PGP_PASSPHRASE=... SFTP_HOST=... SFTP_USER=... SFTP_KEY_FILE=... SFTP_HOST_KEY=SHA256:... ferrybus run payments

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
    source:
      type: file
      path: outbox
      match: "*.xml"
      quiet_for: ${QUIET_FOR:-5s}
      after: {move_to: "sent/%Date%"}
    steps:
      - {type: validate, xsd: pain.001.xsd}
      - type: pgp_encrypt
        recipients: keys/bank.asc
        sign_key_file: keys/acme.key
        passphrase: ${PGP_PASSPHRASE}
    destination:
      connection: bank
      path: payments/in
      marker: "*.done"                # the bank takes a file once this is there
    schedule: {at: ["06:30", "12:30"], weekdays: mon-fri, except: target, timezone: Europe/Berlin}
    expect: {by: "13:00"}             # else a file.missing error, which a monitor mails
