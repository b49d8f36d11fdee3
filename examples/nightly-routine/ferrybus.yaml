# A routine with a transfer, a program, a task of your own, SQL and mail:
#   ferrybus run nightly
# Without a mail server on SMTP_HOST and SMTP_PORT, the mail waits: `ferrybus mail list` shows it.

smtp: {host: "${SMTP_HOST:-127.0.0.1}", port: "${SMTP_PORT:-1025}", tls: none, from: bus@example.com}

connections:
  ledger: {type: file, path: ledger, data: {customer: "001"}}

transfers:
  invoices:
    source: {type: file, path: outbox, after: delete, quiet_for: "${QUIET_FOR:-5s}"}
    destination: {connection: ledger}

routines:
  nightly:
    schedule: {at: ["02:00"]}
    tasks:
      send: {type: transfer, transfer: invoices}
      count: {type: shell, command: [./count.sh, ledger], after: {send: succeeded}}
      manifest: {type: "manifest:Manifest", connection: ledger, after: {send: succeeded}}
      book:
        type: sql
        after: {count: succeeded}
        connection: ledger
        database: books.sqlite
        create: true
        sql_file: book.sql
        parameters: {day: "%Date%", customer: "{CP:/customer}", invoices: {result: count.data.output}}
      report:
        type: mail
        after: {book: succeeded, manifest: succeeded}
        to: accounts@example.com
        subject: "The ledger holds {{ tasks.count.data.output }} invoices"
      warn:
        type: mail
        after: {send: failed, count: failed, manifest: failed, book: failed}
        join: any
        to: ops@example.com
