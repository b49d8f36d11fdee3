transfers:
  cut:
    source: {type: file, path: in, after: delete, quiet_for: 0}
    destination: {type: file, path: out, name: "%Sequence%-*"}
  kept:
    source: {type: file, path: kept, after: keep, quiet_for: 0}
    destination: {type: file, path: copies}
routines:
  nightly:
    tasks:
      greet: {type: shell, command: [echo, hello]}
