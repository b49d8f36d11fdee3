# Mails failures to operations, and another program's warnings to billing in their own template.
#   ferrybus run orders           fails on purpose: the partner already has a file of that name
#   ferrybus monitor --dry-run    shows what is due, without a mail server
# Set SMTP_HOST, and SMTP_PORT and SMTP_TLS if need be. Then `ferrybus monitor` sends it.

smtp:
  host: ${SMTP_HOST:-127.0.0.1}
  port: ${SMTP_PORT:-587}
  tls: ${SMTP_TLS:-starttls}
  from: Transfers <bus@example.com>

transfers:
  orders:
    source: {type: file, path: outbox, after: delete, quiet_for: "${QUIET_FOR:-5s}"}
    destination: {type: file, path: partner}

monitors:
  errors:
    to: ops@example.com; oncall@example.com
  billing:
    events: {type: xml, path: events.xml}
    filter: Source = "Billing" And ErrorLevel >= 1
    to: billing@example.com
    subject: "{{ count }} billing events on {{ machine_name }}"
    body_file: billing.liquid
