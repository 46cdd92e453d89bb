package main

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"math"
	"net/netip"
	"os"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"github.com/fabric/fabric"
	"github.com/fabric/fabric/cmd/fabric/internal/size"
)

func infoCommand() *cobra.Command {
	var hints fabric.Hints
	var asJSON bool
	var rdma rdmaFlags
	cmd := &cobra.Command{
		Use:   "info",
		Short: "List this machine's transports",
		Long: `List each transport and endpoint type, with its capabilities, its default limits
and the interfaces or RDMA devices that it can use, or else with why it is unavailable.`,
		Example: `  fabric info
  fabric info --transport tcp --interface lo --json`,
		Args: cobra.NoArgs,
		RunE: action(func(context.Context, []string) error {
			found, err := discover(hints, rdma.RDMAConfig)
			if err != nil {
				return err
			}
			if asJSON {
				return printInfoJSON(os.Stdout, found)
			}
			_, err = fmt.Print(describe(found))
			return err
		}),
	}
	set := cmd.Flags()
	set.Var(oneOf(&hints.Transport, "tcp", "udp", "shm", "verbs"), "transport", "only this transport")
	set.Var(oneOf(&hints.Type, fabric.Connected, fabric.Connectionless, fabric.Datagram), "type", "only this endpoint type")
	set.StringVar(&hints.Interface, "interface", "", "only the interface of this `name`")
	set.BoolVar(&asJSON, "json", false, "print one JSON object a line")
	rdma.registerClass(cmd)
	return cmd
}

func discover(hints fabric.Hints, rdma fabric.RDMAConfig) ([]fabric.Info, error) {
	f, err := fabric.Open(fabric.Config{RDMA: rdma})
	if err != nil {
		return nil, err
	}
	defer f.Close()
	found, err := f.Discover(hints)
	if hints.Interface != "" && hints.Transport == "" {
		// A transport that is unavailable everywhere says nothing about one interface.
		found = slices.DeleteFunc(found, func(in fabric.Info) bool { return in.Interface == "" })
	}
	if err == nil && len(found) == 0 {
		return nil, errors.New("nothing on this machine fits all the flags; 'fabric info' lists what there is")
	}
	return found, err
}

// describe gives each transport and type once, with its interfaces or devices below.
func describe(found []fabric.Info) string {
	var text strings.Builder
	line := func(name, value string) { fmt.Fprintf(&text, "  %-14s %s\n", name, value) }
	described := map[string]bool{} // the ports whose class and notes have been given
	var stated string              // the limits, which a device's MTU can change
	for i, in := range found {
		if i == 0 || in.Transport != found[i-1].Transport || in.Type != found[i-1].Type {
			fmt.Fprintln(&text, in.Transport, in.Type)
			stated = ""
		}
		if in.Unavailable != nil {
			line("unavailable", reason(in))
			continue
		}
		if stated == "" {
			line("capabilities", strings.ReplaceAll(in.Caps.String(), ",", ", "))
		}
		if own := limits(in); own != stated {
			stated = own
			line("limits", own)
		}
		line(place(in))
		if port := fmt.Sprint(in.Device, " ", in.Port); in.Device != "" && !described[port] {
			described[port] = true
			if in.PartitionKey != 0 {
				line("", fmt.Sprintf("traffic class %d, service level %d, partition key %#04x", in.TrafficClass, in.ServiceLevel, in.PartitionKey))
			}
			for _, note := range in.Notes {
				line("", "note: "+note)
			}
		}
	}
	return text.String()
}

// reason says why a transport is unavailable, without the start of the error, which would
// repeat the heading.
func reason(in fabric.Info) string {
	return strings.TrimPrefix(in.Unavailable.Error(), "fabric: discover "+in.Transport+": ")
}

func place(in fabric.Info) (kind, text string) {
	if in.Transport == "shm" {
		return "reaches", "this user's processes on this machine"
	}
	kind, text = "interface", in.Interface
	if in.Device != "" {
		kind, text = "device", fmt.Sprintf("%s port %d (%s)", in.Device, in.Port, in.Protocol)
		if in.Interface != "" {
			text += " on " + in.Interface
		}
	}
	text += fmt.Sprintf(", MTU %d", in.MTU)
	if len(in.Addrs) > 0 {
		text += ": " + strings.Trim(fmt.Sprint(in.Addrs), "[]")
	}
	return kind, text
}

// limits lists in's limits. It leaves out those that are zero, which do not apply.
func limits(in fabric.Info) string {
	parts := []string{"message of any size"}
	if in.MaxMessage != math.MaxInt {
		parts[0] = "message " + size.Bytes(in.MaxMessage).String()
	}
	for _, limit := range []struct {
		name  string
		value int
		bytes bool
	}{
		{"private data", in.MaxPrivateData, true}, {"eager", in.EagerLimit, true}, {"window", in.Window, true},
		{"requests", in.MaxRequests, false}, {"buffers", in.MaxBufs, false}, {"lanes", in.MaxLanes, false},
	} {
		switch {
		case limit.value == 0:
		case limit.bytes:
			parts = append(parts, fmt.Sprintf("%s %v", limit.name, size.Bytes(limit.value)))
		default:
			parts = append(parts, fmt.Sprintf("%s %d", limit.name, limit.value))
		}
	}
	return strings.Join(parts, ", ")
}

// infoLine is one line of JSON output. It has its own field names, so that a rename in the
// library cannot break scripts.
type infoLine struct {
	Transport      string              `json:"transport"`
	Type           fabric.EndpointType `json:"type"`
	Unavailable    string              `json:"unavailable,omitempty"`
	Interface      string              `json:"interface,omitempty"`
	Device         string              `json:"device,omitempty"`
	Port           int                 `json:"port,omitempty"`
	Protocol       string              `json:"protocol,omitempty"`
	TrafficClass   int                 `json:"traffic_class,omitempty"`
	ServiceLevel   int                 `json:"service_level,omitempty"`
	PartitionKey   int                 `json:"partition_key,omitempty"`
	Notes          []string            `json:"notes,omitempty"`
	Addrs          []netip.Addr        `json:"addrs,omitempty"`
	MTU            int                 `json:"mtu,omitempty"`
	Caps           []string            `json:"caps,omitempty"`
	MaxMessage     int                 `json:"max_message,omitempty"`
	MaxPrivateData int                 `json:"max_private_data,omitempty"`
	MaxBufs        int                 `json:"max_bufs,omitempty"`
	MaxLanes       int                 `json:"max_lanes,omitempty"`
	MaxRequests    int                 `json:"max_requests,omitempty"`
	EagerLimit     int                 `json:"eager_limit,omitempty"`
	Window         int                 `json:"window,omitempty"`
}

func printInfoJSON(w io.Writer, found []fabric.Info) error {
	out := json.NewEncoder(w)
	for _, in := range found {
		line := infoLine{
			Transport: in.Transport, Type: in.Type, Interface: in.Interface, Addrs: in.Addrs, MTU: in.MTU,
			Device: in.Device, Port: in.Port, Protocol: in.Protocol,
			TrafficClass: in.TrafficClass, ServiceLevel: in.ServiceLevel, PartitionKey: in.PartitionKey, Notes: in.Notes,
			MaxMessage: in.MaxMessage, MaxPrivateData: in.MaxPrivateData, MaxBufs: in.MaxBufs, MaxLanes: in.MaxLanes,
			MaxRequests: in.MaxRequests, EagerLimit: in.EagerLimit, Window: in.Window,
		}
		if in.MaxMessage == math.MaxInt {
			line.MaxMessage = 0 // a reader that has only doubles would round it
		}
		if in.Unavailable != nil {
			line.Unavailable = reason(in)
		} else {
			line.Caps = strings.Split(in.Caps.String(), ",")
		}
		if err := out.Encode(line); err != nil {
			return err
		}
	}
	return nil
}
