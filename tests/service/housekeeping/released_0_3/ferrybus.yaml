transfers:
  staged:
    source: {type: file, path: in/staged, after: delete, quiet_for: 0}
    destination: {type: file, path: out/staged, name: "%Sequence%-*"}
  published:
    source: {type: file, path: in/published, after: delete, quiet_for: 0}
    destination: {type: file, path: out/published}
  claimed:
    source: {type: file, path: in/claimed, after: delete, quiet_for: 0}
    destination: {type: file, path: out/claimed}
  held:
    source: {type: file, path: in/held, after: delete, quiet_for: 0}
    destination: {type: file, path: out/held}
    duplicates: 7d
  kept:
    source: {type: file, path: in/kept, after: keep, quiet_for: 0}
    destination: {type: file, path: out/kept}
  paused:
    source: {type: file, path: in/paused, after: delete, quiet_for: 0}
    destination: {type: file, path: out/paused}
    schedule: {at: "06:30"}
  awaited:
    source: {type: file, path: in/awaited, after: delete, quiet_for: 0}
    destination: {type: file, path: out/awaited}
    timezone: UTC
    expect: {by: "07:00"}
