# Seed 1998, as the first release wrote it.
fabric-scenario: 1
jitter: 889247891
latency: 50us
buffer: 65536
procs: 1
rates: {duplicate: 0.15, enobufs: 0.01, fragment: 0.015, poll-error: 0.01, reorder: 0.6, reset: 0.00030000000000000003, short-write: 0.015}
rates-for: 5ms
faults:
  - {kind: power-off, at: 90.539us, for: 30ms, host: 0, peer: 1, cue: {kind: compare-swap, nth: 1}}
  - {kind: power-off, at: 13.586us, for: 1ms, host: 0, peer: 0, cue: {kind: send, nth: 6, letter: true}, peers-cue: true}
plan:
  peer-timeout: 3s
  hosts:
    - chunk-size: 5000
      loops: 3
      spin: -1ns
      secret: sesame
      depth: 8
      threshold: 1
      reads-late: true
      memory: 3
      station:
        lanes: 1
        room: 4096
        writers:
          - - {kind: fetch-add, size: 2, to: 1, by-handle: true}
            - {kind: send, size: 3172, to: 0, by-handle: true}
          - - {kind: send, size: 737, to: 0, by-handle: true}
          - - {kind: fetch-add, size: 1198, to: 1, by-handle: true, forget: true}
            - {kind: send, to: 0, by-handle: true}
            - {kind: send, flags: [tagged], size: 12, to: 0, delay: 40ms, timeout: 1.706001ms, by-handle: true}
            - {kind: send, size: 6, to: 0, by-handle: true}
          - - {kind: send, flags: [delivered], to: 1}
            - {kind: send, flags: [delivered], to: 1}
            - {kind: send, size: 276, to: 0, by-handle: true, forget: true}
            - {kind: send, size: 79, to: 0, delay: 40ms}
    - window: 4096
      max-requests: 5
      chunk-size: 5000
      loops: 2
      spin: 2us
      secret: sesame
      depth: 1
      memory: 51
      station:
        lanes: 1
        room: 4096
        writers:
          - - {kind: send, size: 187, to: 1}
            - {kind: send, flags: [tagged], size: 1168, to: 0, by-handle: true}
            - {kind: read, size: 987, to: 1, by-handle: true}
            - {kind: read, size: 12, to: 1, forget: true}
            - {kind: fetch-add, size: 135, to: 1}
            - {kind: send, size: 25, to: 1, by-handle: true}
          - - {kind: fetch-add, size: 58, to: 1, by-handle: true}
            - {kind: recv, flags: [tagged], size: 4096, to: 0, delay: 40ms, timeout: 235.001us, by-handle: true}
          - - {kind: send, to: 0}
            - {kind: send, to: 0}
            - {kind: send, flags: [tagged], size: 1905, to: 1}
            - {kind: send, size: 38, to: 1}
            - {kind: fetch-add, size: 16, to: 0, delay: 201.001us}
            - {kind: send, size: 7, to: 1, delay: 178.001us}
            - {kind: send, flags: [tagged], size: 46, to: 1, by-handle: true}
            - {kind: send, flags: [tagged], size: 49, to: 1}
            - {kind: read, size: 3676, to: 1, by-handle: true}
            - {kind: fetch-add, size: 41, to: 1, by-handle: true}
  links:
    - from: 0
      to: 1
      start: 112ns
      hello: 256
      reply: 256
      sides:
        - actors:
            - - {kind: send, flags: [tagged], size: 20, pieces: 70, tag: 3}
              - {kind: recv, timeout: 63.001us, size: 231}
              - {kind: read, offset: 2770}
              - {kind: send, flags: [tagged, with-data], size: 2, tag: 2}
              - {kind: fetch-add, timeout: 6.001us, offset: 16, operand: 946128916}
            - - {kind: send, flags: [with-data], size: 17}
              - {kind: compare-swap, operand: 591588400}
              - {kind: send, flags: [tagged], size: 11, tag: 0x8000000000000001}
              - {kind: write, size: 1, pieces: 1, mistake: misaligned}
              - {kind: read, timeout: 13.001us, size: 59, offset: 3}
              - {kind: read, size: 15, offset: 5}
              - {kind: load, pieces: 1, offset: 16, operand: 1052194504}
              - {kind: recv, flags: [tagged], size: 4160, pieces: 1, tag: 0x8000000000000000, ignore: 0x8000000000000000}
          events: true
          shared: true
        - actors:
            - - {kind: recv, flags: [tagged], size: 20, tag: 0x8000000000000003, ignore: 0x8000000000000000}
              - {kind: fetch-or, offset: 16, operand: 0x800000000}
              - {kind: recv, flags: [tagged], timeout: 223.001us, size: 66, tag: 1, ignore: 3}
            - - {kind: recv, size: 4113}
              - {kind: recv, flags: [tagged], size: 75, tag: 0x8000000000000001, ignore: 3}
              - {kind: send, flags: [with-data], delay: 370.001us, size: 211}
              - {kind: fetch-add, timeout: 222.001us, pieces: 1, offset: 16, mistake: misaligned}
            - - {kind: read, size: 84, pieces: 1, offset: 22}
              - {kind: write, flags: [with-data], size: 5, offset: 3}
              - {kind: send, flags: [tagged, expected], size: 4096}
              - {kind: read, size: 65, pieces: 2, offset: 428}
...
