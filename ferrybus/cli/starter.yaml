# Relative local paths start at this file's folder.
# `ferrybus check` finds mistakes; `ferrybus run example --dry-run` shows what would go where.

# connections:
#   bank:
#     type: sftp
#     host: sftp.bank.example
#     user: acme
#     key_file: keys/id_ed25519       # or password: ${BANK_PASSWORD}
#     host_key: SHA256:...            # leave it out once, and the error shows the line to paste

transfers:
  example:
    # schedule: {every: 5m}           # for `ferrybus serve`; or {at: "06:30", weekdays: mon-fri}
    source:
      type: file
      path: outbox
      # match: "*.xml"                # default: all but hidden and temporary names
      quiet_for: 2s                   # a file goes once it has stood still for this long
      after: {move_to: sent}          # or keep, delete, {rename_to: "*.sent"}
    # steps:
    #   - {type: backup, path: "backup/%Date%"}
    #   - {type: xslt, stylesheet: sheets/to-bank.xsl}
    #   - {type: encoding, from: utf-8, to: iso-8859-1}
    destination:
      type: file                      # or, in place of this line, connection: bank
      path: inbox
      # name: "%SourceFileName%_%Date%%SourceFileExtension%"
      # if_exists: error              # or overwrite, append, skip, number
