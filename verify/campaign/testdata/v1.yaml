# Version 1 of the format. Files like this one are kept for ever, so it must not change.
fabric-scenario: 1
jitter: 7
latency: 50us
buffer: 4096
procs: 2
backlog: 8
nics:
  - {kind: roce, mtu: 1024, memlock: 800000}
  - {kind: roce}
  - {kind: iwarp}
  - {kind: infiniband}
chokes:
  - {from: 0, to: 3, mtu: 512}
rates: {eintr: 0.05, short-read: 0.15}
rates-for: 100ms
faults:
  - {kind: partition, at: 1.5ms, for: 30ms, host: 0, peer: 2}
  - {kind: fail-call, at: 2ms, for: 1s, host: 2, peer: 0, n: 3, call: read/ECONNRESET}
  - {kind: outage, for: 1ms, host: 3, peer: 2, call: socket/ENOBUFS, cue: {kind: send, nth: 1, letter: true}, peers-cue: true}
plan:
  peer-timeout: 3s
  hosts:
    - window: 1500
      max-buffered: 2048
      max-requests: 5
      eager-limit: 200
      chunk-size: 64
      loops: 3
      max-keys: 128
      spin: -1ns
      secret: sesame
      nic-atomics: true
      depth: 8
      threshold: 2
      reads-late: true
      max-pending: 4
      listen-after: 20us
      request-events: true
      memory: 300
      station:
        lanes: 2
        patient: true
        room: 64
        lag: 10us
        writers:
          - - {kind: send, flags: [tagged], size: 40, lane: 1, to: 1, to-lane: 2, delay: 5us, timeout: 4ms, by-handle: true, forget: true}
        registered: true
    - {secret: sesame, station: {lanes: 3, room: 64}}
    - {plain: true}
    - {}
  links:
    - from: 1
      to: 0
      start: 100us
      timeout: 2s
      patient: true
      udp: true
      hello: 11
      reply: 12
      answer-after: 30us
      accept-timeout: 1s
      sides:
        - actors:
            - - {kind: send, flags: [tagged, with-data, delivered, expected], delay: 1ms, timeout: 3ms, size: 500, pieces: 2, tag: 0x8000000000000001}
              - {kind: write, posted: true, size: 16, loan: 1, offset: 4}
              - {kind: compare-swap, flags: [chained], posted: true, batched: true, loan: 2, operand: 9, compare: 1}
            - - {kind: read, mistake: unknown-key}
              - {kind: fetch-add, mistake: stale-key}
              - {kind: swap, mistake: foreign-key}
              - {kind: load, mistake: past-the-end}
              - {kind: fetch-and, mistake: overflow}
              - {kind: fetch-or, mistake: misaligned}
              - {kind: fetch-xor, mistake: wrong-right}
              - {kind: fetch-min}
              - {kind: fetch-max}
          events: true
          shared: true
          passive: true
          registered: true
          registered-for: 2ms
        - actors:
            - - {kind: peek, flags: [no-wait]}
              - {kind: recv, flags: [tagged, multi], posted: true, size: 600, tag: 1, ignore: 0x8000000000000000, min-free: 32}
          loans:
            - {size: 64, access: [read, write, once], grant: true, revoke: true, life: 5ms, writes: 1, patient: true}
            - {size: 8, access: [atomic], nic-atomics: true}
          quit: shutdown
          quit-after: 20ms
    - {from: 2, to: 3, answer: reject}
    - {from: 3, to: 2, answer: ignore}
    - from: 3
      to: 2
      sides:
        - {quit: close}
        - {}
  streams:
    - from: 2
      to: 3
      start: 1ms
      flows:
        - {writes: [100, 0, 2000], room: 9, lag: 10us, patience: 1ms, close-after: 50ms, foreign: true}
        - {room: 500}
...
