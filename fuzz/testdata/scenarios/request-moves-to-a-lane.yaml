# A request moves to another lane of an endpoint, and waits there for the Admit hook.
fabric-scenario: 1
jitter: 127581718
plan:
  peer-timeout: 3s
  hosts:
    - station:
        lanes: 2
        lag: 100us
        writers:
          - - {kind: read, to: 0, to-lane: 1}
        admits: true
    - {secret: barley}
  links:
    - {from: 0, to: 1}
...
