// This is a module of its own, so that fabric's users do not inherit these dependencies.
module github.com/fabric/fabric/examples/integrations

go 1.26.0

require github.com/fabric/fabric v0.0.0

replace github.com/fabric/fabric => ../..
