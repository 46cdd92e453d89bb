package main

import (
	"encoding/json"
	"errors"
	"fmt"
	"math"
	"net/netip"
	"slices"
	"strings"
	"testing"

	"github.com/fabric/fabric"
)

func TestInfo(t *testing.T) {
	run(t, command(t, "info"), 0, "tcp connected\n", "tcp connectionless\n", "udp datagram\n", "atomics", "eager 64KiB", "message 1472B", "127.0.0.1")
	run(t, command(t, "info --interface absent0"), exitFailure, "nothing on this machine")
	run(t, command(t, "info --transport udp --type connected"), exitFailure, "nothing on this machine")
}

func TestInfoJSON(t *testing.T) {
	var got []string
	for text := range strings.Lines(run(t, command(t, "info --json --interface lo"), 0).Stdout) {
		var line struct {
			Transport, Type, Interface string
			Addrs, Caps                []string
			MaxLanes                   int `json:"max_lanes"`
		}
		must(t, json.Unmarshal([]byte(text), &line))
		if line.Interface != "lo" || !slices.Contains(line.Addrs, "127.0.0.1") {
			t.Errorf("want only loopback: %s", text)
		}
		got = append(got, fmt.Sprintf("%s %s rma=%t lanes=%d", line.Transport, line.Type, slices.Contains(line.Caps, "rma"), line.MaxLanes))
	}
	wanted := []string{"tcp connected rma=true lanes=1", "tcp connectionless rma=true lanes=256", "udp datagram rma=false lanes=1"}
	if !slices.Equal(got, wanted) {
		t.Errorf("got %q; want %q", got, wanted)
	}
}

func TestInfoJSONKeepsItsNames(t *testing.T) {
	var got strings.Builder
	must(t, printInfoJSON(&got, []fabric.Info{
		{
			Transport: "verbs", Type: fabric.Connected, Interface: "ib0", Device: "mlx5_0", Port: 1, Protocol: "InfiniBand",
			Addrs: []netip.Addr{netip.IPv6Loopback()}, MTU: 2, Caps: fabric.CapMessages | fabric.CapRMA,
			MaxMessage: 3, MaxPrivateData: 4, MaxBufs: 5, MaxLanes: 6, MaxRequests: 7, EagerLimit: 8, Window: 9,
		},
		{Transport: "tcp", Type: fabric.Connected, Caps: fabric.CapMessages, MaxMessage: math.MaxInt},
		{Transport: "udp", Type: fabric.Datagram, Unavailable: errors.New("no")},
	}))
	const wanted = `{"transport":"verbs","type":"connected","interface":"ib0","device":"mlx5_0","port":1,"protocol":"InfiniBand",` +
		`"addrs":["::1"],"mtu":2,"caps":["messages","rma"],"max_message":3,"max_private_data":4,"max_bufs":5,"max_lanes":6,` +
		`"max_requests":7,"eager_limit":8,"window":9}
{"transport":"tcp","type":"connected","caps":["messages"]}
{"transport":"udp","type":"datagram","unavailable":"no"}
`
	if got.String() != wanted {
		t.Errorf("got %s; want %s", &got, wanted)
	}
}

func TestInfoSaysWhyUnavailable(t *testing.T) {
	got := describe([]fabric.Info{{Transport: "udp", Type: fabric.Datagram, Unavailable: errors.New("no such protocol")}})
	if wanted := "udp datagram\n  unavailable    no such protocol\n"; got != wanted {
		t.Errorf("got %q; want %q", got, wanted)
	}
}

func TestInfoHasDevicesOrAReason(t *testing.T) {
	for text := range strings.Lines(run(t, command(t, "info --json --transport verbs"), 0, `"transport":"verbs"`).Stdout) {
		var line struct{ Device, Unavailable string }
		must(t, json.Unmarshal([]byte(text), &line))
		if line.Device == "" && line.Unavailable == "" {
			t.Errorf("want a device, or why there is none: %s", text)
		}
	}
}

func TestInfoListsAPortAfterOneThatIsDown(t *testing.T) {
	got := describe([]fabric.Info{
		{Transport: "verbs", Type: fabric.Connected, Device: "mlx5_0", Port: 1, Unavailable: errors.New("mlx5_0 port 1 is not active")},
		{Transport: "verbs", Type: fabric.Connected, Device: "mlx5_0", Port: 2, Protocol: "InfiniBand", MTU: 4096, Caps: fabric.CapRMA, MaxMessage: 1024},
	})
	const wanted = `verbs connected
  unavailable    mlx5_0 port 1 is not active
  capabilities   rma
  limits         message 1KiB
  device         mlx5_0 port 2 (InfiniBand), MTU 4096
`
	if got != wanted {
		t.Errorf("got %q; want %q", got, wanted)
	}
}
