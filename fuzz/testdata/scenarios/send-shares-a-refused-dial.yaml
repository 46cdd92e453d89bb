# A send joins a dial that was refused for a backlog which has since gone.
fabric-scenario: 1
jitter: 828510879
latency: 5us
rates: {poll-error: 0.01}
rates-for: 1ms
plan:
  peer-timeout: 13m20s
  hosts:
    - {max-buffered: 1, station: {lanes: 1, lag: 890.001us}}
    - loops: 1
      spin: 1us
      station:
        lanes: 1
        writers:
          - - {kind: send, to: 0}
            - {kind: send, to: 0}
            - {kind: read, to: 1}
            - {kind: send, to: 0, forget: true}
          - - {kind: send, to: 0, delay: 1ms}
  links:
    - {from: 1, to: 0}
    - {from: 1, to: 0}
...
