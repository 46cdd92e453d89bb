//go:build rdmaheaders

// These tests need the headers of libibverbs and librdmacm. They write C assertions,
// and the C compiler checks them.

package rdmacore

import (
	"fmt"
	"os"
	"os/exec"
	"regexp"
	"strings"
	"testing"

	"github.com/fabric/fabric/internal/core"
)

const prelude = `
#include <infiniband/verbs.h>
#include <rdma/rdma_cma.h>
#include "abi.h"
#define CHECK(claim) _Static_assert(claim, #claim);
#define FIELD(ours, a, theirs, b) \
	CHECK(offsetof(ours, a) == offsetof(theirs, b)) \
	CHECK(sizeof(((ours *)0)->a) == sizeof(((theirs *)0)->b))
`

func compile(assertions string) error {
	cc := exec.Command("cc", "-fsyntax-only", "-I.", "-xc", "-")
	cc.Stdin = strings.NewReader(prelude + assertions)
	if out, err := cc.CombinedOutput(); err != nil {
		return fmt.Errorf("%w\n%s", err, out)
	}
	return nil
}

var (
	structPattern   = regexp.MustCompile(`(?ms)^struct our_(\w+) \{(?: // ([^\n]+))?\n(.*?)\n\};`)
	fieldPattern    = regexp.MustCompile(`^\t[\w ]+ \*?(\w+)(?:\[\d+\])?(?: __attribute__\S+)?;(?: // (\S+))?$`)
	constantPattern = regexp.MustCompile(`(?m)^\tOUR_(\w+) =`)
)

// layoutAssertions returns what a header in the form of abi.h claims.
func layoutAssertions(t *testing.T, header string) string {
	var c strings.Builder
	structs := structPattern.FindAllStringSubmatch(header, -1)
	if want := strings.Count(header, "{") - 1; len(structs) != want { // the other is the enum
		t.Fatalf("read %d structs of %d", len(structs), want)
	}
	for _, s := range structs {
		ours, theirs, size := "struct our_"+s[1], s[2], "=="
		if theirs == "" {
			theirs = "struct " + s[1]
		}
		for line := range strings.SplitSeq(s[3], "\n") {
			switch field := fieldPattern.FindStringSubmatch(line); {
			case line == "\t// and more":
				size = "<="
			case line == "\t// and room":
				size = ">="
			case field == nil:
				t.Fatalf("cannot read %q in %s", line, ours)
			case field[2] != "":
				fmt.Fprintf(&c, "FIELD(%s, %s, %s, %s)\n", ours, field[1], theirs, field[2])
			case !strings.HasPrefix(field[1], "skip"):
				fmt.Fprintf(&c, "FIELD(%s, %s, %s, %[2]s)\n", ours, field[1], theirs)
			}
		}
		fmt.Fprintf(&c, "CHECK(sizeof(%s) %s sizeof(%s))\n", ours, size, theirs)
	}
	for _, constant := range constantPattern.FindAllStringSubmatch(header, -1) {
		fmt.Fprintf(&c, "CHECK((int)OUR_%s == (int)%[1]s)\n", constant[1])
	}
	return c.String()
}

func TestLayouts(t *testing.T) {
	header, err := os.ReadFile("abi.h")
	if err != nil {
		t.Fatal(err)
	}
	if err := compile(layoutAssertions(t, string(header))); err != nil {
		t.Fatal(err)
	}
	wrong := strings.Replace(string(header), "// ops.post_send", "// ops.post_recv", 1)
	if compile(layoutAssertions(t, wrong)) == nil {
		t.Fatal("a misplaced field went unnoticed")
	}
}

func TestConstants(t *testing.T) {
	var c strings.Builder
	for prefix, names := range constants {
		for name, value := range names {
			fmt.Fprintf(&c, "CHECK(%s%s == %d)\n", prefix, name, value)
		}
	}
	if err := compile(c.String()); err != nil {
		t.Fatal(err)
	}
}

var constants = map[string]map[string]int{
	"IBV_TRANSPORT_": {
		"IB": int(core.TransportIB), "IWARP": int(core.TransportIWARP),
	},
	"IBV_PORT_": {
		"DOWN": int(core.PortDown), "INIT": int(core.PortInit), "ARMED": int(core.PortArmed),
		"ACTIVE": int(core.PortActive),
	},
	"IBV_LINK_LAYER_": {
		"UNSPECIFIED": int(core.LinkUnspecified), "INFINIBAND": int(core.LinkInfiniBand),
		"ETHERNET": int(core.LinkEthernet),
	},
	"IBV_MTU_": {
		"256": int(core.MTU256), "512": int(core.MTU512), "1024": int(core.MTU1024), "2048": int(core.MTU2048),
		"4096": int(core.MTU4096),
	},
	"IBV_GID_TYPE_": {
		"IB": int(core.GIDInfiniBand), "ROCE_V1": int(core.GIDRoCEv1), "ROCE_V2": int(core.GIDRoCEv2),
	},
	"IBV_EVENT_": {
		"CQ_ERR": int(core.CQOverrun), "QP_FATAL": int(core.QPFatal), "QP_REQ_ERR": int(core.QPInvalidRequest),
		"QP_ACCESS_ERR": int(core.QPAccessError),
		"DEVICE_FATAL":  int(core.NICFatal), "PORT_ACTIVE": int(core.PortWentUp), "PORT_ERR": int(core.PortWentDown),
		"LID_CHANGE": int(core.LIDChanged), "PKEY_CHANGE": int(core.PKeysChanged), "SRQ_ERR": int(core.SRQFatal),
		"CLIENT_REREGISTER": int(core.Reregistered), "GID_CHANGE": int(core.GIDsChanged),
	},
	"IBV_ACCESS_": {
		"LOCAL_WRITE": int(core.LocalWrite), "REMOTE_WRITE": int(core.RemoteWrite),
		"REMOTE_READ": int(core.RemoteRead), "REMOTE_ATOMIC": int(core.RemoteAtomic),
		"MW_BIND": int(core.BindWindows), "RELAXED_ORDERING": int(core.RelaxedOrdering),
	},
	"IBV_QPT_": {
		"RC": int(core.RC), "UD": int(core.UD),
	},
	"IBV_QPS_": {
		"RESET": int(core.QPReset), "INIT": int(core.QPInit), "RTR": int(core.QPReadyToReceive),
		"RTS": int(core.QPReadyToSend), "ERR": int(core.QPError),
	},
	"IBV_QP_": {
		"STATE": int(core.AttrState), "ACCESS_FLAGS": int(core.AttrAccess), "PKEY_INDEX": int(core.AttrPKeyIndex),
		"PORT": int(core.AttrPort), "QKEY": int(core.AttrQKey), "AV": int(core.AttrPath),
		"PATH_MTU": int(core.AttrMTU), "TIMEOUT": int(core.AttrAckTimeout), "RETRY_CNT": int(core.AttrRetries),
		"RNR_RETRY": int(core.AttrRNRRetries), "RQ_PSN": int(core.AttrRecvPSN),
		"MAX_QP_RD_ATOMIC": int(core.AttrInitiatorReads), "MIN_RNR_TIMER": int(core.AttrRNRTimer),
		"SQ_PSN": int(core.AttrSendPSN), "MAX_DEST_RD_ATOMIC": int(core.AttrResponderReads),
		"DEST_QPN": int(core.AttrPeerQP),
	},
	"IBV_WR_": {
		"RDMA_WRITE": int(core.VerbWrite), "RDMA_WRITE_WITH_IMM": int(core.VerbWriteImmediate),
		"SEND": int(core.VerbSend), "SEND_WITH_IMM": int(core.VerbSendImmediate), "RDMA_READ": int(core.VerbRead),
		"ATOMIC_CMP_AND_SWP": int(core.VerbCompareSwap), "ATOMIC_FETCH_AND_ADD": int(core.VerbFetchAdd),
		"LOCAL_INV": int(core.VerbInvalidate), "BIND_MW": int(core.VerbBind),
	},
	"IBV_SEND_": {
		"FENCE": int(core.SendFenced), "SIGNALED": int(core.SendSignaled), "INLINE": int(core.SendInline),
	},
	"IBV_WC_": {
		"SEND": int(core.DidSend), "RDMA_WRITE": int(core.DidWrite), "RDMA_READ": int(core.DidRead),
		"COMP_SWAP": int(core.DidCompareSwap), "FETCH_ADD": int(core.DidFetchAdd), "RECV": int(core.DidReceive),
		"RECV_RDMA_WITH_IMM": int(core.DidReceiveWrite), "SUCCESS": int(core.WorkOK),
		"LOC_LEN_ERR": int(core.WorkLocalLength), "LOC_QP_OP_ERR": int(core.WorkLocalOperation),
		"LOC_PROT_ERR": int(core.WorkLocalProtection), "WR_FLUSH_ERR": int(core.WorkFlushed),
		"BAD_RESP_ERR": int(core.WorkBadResponse), "LOC_ACCESS_ERR": int(core.WorkLocalAccess),
		"REM_INV_REQ_ERR": int(core.WorkRemoteInvalid), "REM_ACCESS_ERR": int(core.WorkRemoteAccess),
		"REM_OP_ERR": int(core.WorkRemoteOperation), "RETRY_EXC_ERR": int(core.WorkRetriesExceeded),
		"RNR_RETRY_EXC_ERR": int(core.WorkRNRExceeded), "FATAL_ERR": int(core.WorkFatal),
		"GENERAL_ERR": int(core.WorkGeneral), "MW_BIND_ERR": int(core.WorkBindFailed),
		"BIND_MW": int(core.DidBind), "LOCAL_INV": int(core.DidInvalidate),
	},
	"RDMA_CM_EVENT_": {
		"ADDR_RESOLVED": int(core.CMAddrResolved), "ADDR_ERROR": int(core.CMAddrError),
		"ROUTE_RESOLVED": int(core.CMRouteResolved), "ROUTE_ERROR": int(core.CMRouteError),
		"CONNECT_REQUEST": int(core.CMRequest), "CONNECT_RESPONSE": int(core.CMResponse),
		"CONNECT_ERROR": int(core.CMConnectError), "UNREACHABLE": int(core.CMUnreachable),
		"REJECTED": int(core.CMRejected), "ESTABLISHED": int(core.CMEstablished),
		"DISCONNECTED": int(core.CMDisconnected), "DEVICE_REMOVAL": int(core.CMDeviceRemoved),
		"ADDR_CHANGE": int(core.CMAddrChanged), "TIMEWAIT_EXIT": int(core.CMTimewaitExit),
	},
	"": {"sizeof(struct ibv_grh)": core.GRHBytes},
}
