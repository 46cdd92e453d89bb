# Seed 1670, as the first release wrote it.
fabric-scenario: 1
jitter: 18173348
latency: 50us
buffer: 1024
procs: 2
rates: {connect-timeout: 0.05, duplicate: 0.6, eintr: 0.2, enobufs: 0.001, poll-error: 0.04, reorder: 0.6, short-read: 0.6}
rates-for: 30s
faults:
  - {kind: stranger, for: 1s, host: 1, peer: 1, n: 37}
  - {kind: block, at: 4.986us, for: 20s, host: 0, peer: 1, cue: {kind: send, nth: 2, letter: true}, peers-cue: true}
  - {kind: outage, at: 15.315us, for: 30ms, host: 0, peer: 1, call: epoll_mod/ENOMEM, cue: {kind: send, nth: 2, letter: true}, peers-cue: true}
plan:
  peer-timeout: 10s
  hosts:
    - eager-limit: 1
      chunk-size: 7
      loops: 3
      spin: -1ns
      depth: 1
      reads-late: true
      request-events: true
      memory: 3
      station:
        lanes: 3
        room: 4096
        writers:
          - []
          - []
          - - {kind: send, flags: [delivered], to: 1}
            - {kind: send, flags: [delivered], to: 1}
            - {kind: fetch-add, size: 7, to: 1, to-lane: 1, by-handle: true}
            - {kind: read, size: 6, to: 1, to-lane: 1, by-handle: true}
          - - {kind: fetch-add, to: 1, delay: 1ns}
            - {kind: fetch-add, to: 1}
            - {kind: fetch-add, to: 1, by-handle: true}
            - {kind: fetch-add, to: 1, by-handle: true}
            - {kind: fetch-add, to: 1}
    - window: 1024
      loops: 3
      spin: -1ns
      depth: 1
      threshold: 5
      memory: 304
      station:
        lanes: 3
        patient: true
        room: 4096
        lag: 10.001us
        writers:
          - - {kind: send, size: 5, lane: 2, to: 0, to-lane: 2}
          - []
          - - {kind: fetch-add, size: 1, lane: 1, to: 0, by-handle: true}
          - - {kind: send, to: 0}
            - {kind: send, to: 0}
  links:
    - from: 0
      to: 1
      start: 1ns
      udp: true
      hello: 256
      reply: 242
      sides:
        - actors:
            - []
            - []
          loans:
            - {size: 16, access: [atomic], grant: true, life: 2.467001ms}
          events: true
          shared: true
        - actors:
            - []
          loans:
            - {size: 75, access: [read, write], grant: true, revoke: true, life: 7.001us}
            - {size: 2, access: [read, write], writes: 1}
          events: true
          shared: true
...
