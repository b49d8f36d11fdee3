smtp: {host: 127.0.0.1, port: 2525, from: bus@example.com}
monitors:
  errors: {to: [ops@example.com]}
addins:
  copy: {type: jsonl, path: events.jsonl}
transfers:
  kept:
    source: {type: file, path: kept, after: keep, quiet_for: 0}
    destination: {type: file, path: out, name: "%Sequence%-*"}
  retained:
    source: {type: file, path: retained, after: delete, quiet_for: 0}
    destination: {type: file, path: out}
    retain: true
  doubt:
    source: {type: file, path: doubt, after: delete, quiet_for: 0}
    destination: {type: file, path: unsure}
  failed:
    source: {type: file, path: failed, after: delete, quiet_for: 0}
    destination: {type: file, path: taken}
