package drills

import (
	"math"
	"sync"

	"github.com/fabric/fabric"
	"github.com/fabric/fabric/internal/core"
)

// A forgery changes a valid request. If that stays well formed, the listener must refuse it with an answer, and otherwise hang up with none.
type forgery struct {
	answered bool
	change   func(*request)
}

// forgeries has pairs that lie on either side of a bound. Stored scenarios name them by their places.
var forgeries = []forgery{
	{true, withField(timeoutField, uint64(core.MinPeerTimeout))}, {false, withField(timeoutField, uint64(core.MinPeerTimeout)-1)},
	{true, withField(timeoutField, math.MaxInt64)}, {false, withField(timeoutField, math.MaxInt64+1)},
	{true, withField(creditField, core.MaxWindow)}, {false, withField(creditField, core.MaxWindow+1)},
	{true, withField(laneField, math.MaxUint16)}, {false, withField(toLaneField, math.MaxUint16+1)},
	{true, paddedTo(maxExtension)}, {false, paddedTo(maxExtension + 1)},
	{true, func(r *request) { r.data = make([]byte, fabric.MaxPrivateData) }},
	{false, func(r *request) { r.data = make([]byte, fabric.MaxPrivateData+1) }},
	{true, withTail(unknownField, 0)}, {false, withTail(unknownField)}, {false, withTail(unknownField, 1)},
	{true, withTail(0, 1, 0)}, {false, withTail(1, 1, 0)}, {false, withTail(26, 1, 0)},
	{true, withTail(addressField+3, 1, 0)}, {false, withTail(addressField, 1, 0)}, {false, withTail(addressField+2, 5, 0, 0, 0, 0, 0)},
	{false, withField(incarnationField, 0)}, {false, withField(eagerField, 0)}, {false, withField(requestsField, 0)}, {false, withField(epochField, 0)},
	{true, withVersions(1, 1)}, {true, withVersions(3, 4)}, {true, func(r *request) { r.oldest, r.newest = 1, 9 }},
	{false, func(r *request) { r.first = 2 }}, {false, func(r *request) { r.first = 0 }},
	{true, func(r *request) { r.first = 0x16 }}, // as TLS begins
	{false, func(r *request) { r.kind = cmProof }}, {false, func(r *request) { r.kind = cmReady }},
	{false, func(r *request) { r.kind, r.marked = cmAccept, false }}, // libfabric's accept
	{true, func(r *request) { r.oldest, r.newest, r.hello, r.halfClose = 1, 1, nil, true }},
	{true, func(r *request) { r.oldest, r.newest, r.hello, r.halfClose = 3, 4, nil, true }},
}

// A Forgery is a stranger's request that is just valid, or just not.
type Forgery struct {
	Bytes     []byte
	HalfClose bool // the end of the stream comes right behind it
	Answered  bool // the listener must refuse it with an answer, and otherwise hang up with none
}

// Forgeries returns them all, for a plan to meet in mid-traffic.
var Forgeries = sync.OnceValue(func() (all []Forgery) {
	for _, f := range forgeries {
		r := resumption()
		f.change(&r)
		all = append(all, Forgery{r.bytes(), r.halfClose, f.answered})
	}
	return all
})
