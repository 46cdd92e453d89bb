//go:build linux && cgo

package main

import (
	"testing"

	"github.com/fabric/fabric/verify/cmdtest"
	"github.com/fabric/fabric/verify/standin"
)

func onStandIn(t *testing.T, devices standin.Config, line string) cmdtest.Command {
	return standin.Command(t, devices, command(t, line))
}

func TestInfoTellsWhatHoldsADeviceBack(t *testing.T) {
	run(t, onStandIn(t, standin.Config{Profile: standin.ERDMA}, "info --transport verbs --traffic-class 0x6A"), 0,
		"standin_0 port 1 (RoCE) on lo", "traffic class 106, service level 3, partition key 0xffff", "note: no shared receive queue", "note: no memory windows")
	run(t, onStandIn(t, standin.Config{InfiniBand: true}, "info --transport verbs --json --pkey 0xffff --service-level 010"), 0,
		`"service_level":10,"partition_key":32767`, "no IP interface", "a limited member")
	run(t, onStandIn(t, standin.Config{Profile: standin.EFA}, "info --transport verbs"), 0, "unavailable", "no reliable connections")
}
