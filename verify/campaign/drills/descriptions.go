package drills

import (
	"bytes"
	"encoding/binary"
	"math"
	"slices"

	"github.com/fabric/fabric"
	"github.com/fabric/fabric/internal/core"
	"github.com/fabric/fabric/sim"
)

// descriptions offers queue pairs, or else shared memory, whose descriptions lie on either side of each bound. The listener must
// decline just those beyond a bound as malformed.
func (d *drill) descriptions() {
	const descriptionField = 0x80
	const qp, psn, mtu, slots, slotSize, ring = 0, 4, 26, 29, 31, 1 // offsets in a description
	valid, kind := append([]byte{1, 11}, make([]byte, 32)...), uint64(2)
	with := func(at int, value any) []byte {
		b := slices.Clone(valid)
		must(binary.Encode(b[at:], binary.LittleEndian, value))
		return b
	}
	legal := [][]byte{append(slices.Clip(valid), 9), with(ring, uint8(30))}
	malformed := [][]byte{nil, valid[:len(valid)-1], with(ring, uint8(10)), with(ring, uint8(31))}
	if d.nic.Kind != sim.NoNIC {
		valid, kind = slices.Concat(bytes.Repeat([]byte{0xff, 0xff, 0xff, 0}, 2), make([]byte, 18), []byte{1, 0, 0, 4, 0, 0, 0x10, 0, 0}), 1
		legal = [][]byte{valid, append(with(slots, uint16(math.MaxUint16)), 0, 9), with(slotSize, uint32(math.MaxInt32)), with(mtu, uint8(5))}
		malformed = [][]byte{
			valid[:slots-1], valid[:len(valid)-1], with(qp, uint32(1<<24)), with(psn, uint32(1<<24)), with(mtu, uint8(0)), with(mtu, uint8(6)),
			with(slots, uint16(3)), with(slotSize, uint32(4<<10-1)), with(slotSize, uint32(math.MaxInt32+1)),
		}
	}
	f := d.open(1, fabric.Config{Loops: 1, MaxSharedMemory: 64 << 10})
	l := d.listen(f, fabric.ListenOptions{})
	for i, description := range slices.Concat(legal, malformed) {
		accepted := d.beside(func() {
			require(errOf(d.accept(l, fabric.AcceptOptions{})) != nil, "half a handshake has made a connection")
		})
		m := mockPeer{d.dialRaw(l.Addr().AddrPort()), d}
		answer := m.ask(speech(cmRequest, withFlags(mayOfferFlag|resumableFlag)))
		var tail []byte
		for field, value := range [...][]byte{answer.field(addressField + 2), answer.field(addressField + 1)} { // it sees the same addresses
			tail = append(append(tail, byte(addressField+1+field), byte(len(value))), value...)
		}
		tail = append(append(tail, descriptionField, byte(len(description))), description...)
		excuse := m.ask(speech(cmOffer, withField(featuresField, 0), withField(linksField, kind), withField(offeredField, kind), withTail(tail...))).data
		require(bytes.Contains(excuse, []byte("malformed")) == (i >= len(legal)), "description %d has been answered with %q", i, excuse)
		m.Close()
		accepted()
	}
}

// paddedDAPL requires that a DAPL request's private data is found behind the two bytes that a C dialer's retry adds, and that one
// byte is refused. A dialer is told which of DAPL's older versions its listener has.
func (d *drill) paddedDAPL() {
	if d.nic.Kind == sim.NoNIC || d.Buffer < roomyBuffer { // the padding must come with the request
		return
	}
	f := d.open(1, fabric.Config{Loops: 1})
	l := must(f.Listen(d.ctx, "dapl://"+d.at(1, port), fabric.ListenOptions{}))
	header := make([]byte, 148)
	header[1], header[3], header[17], header[32], header[63] = 9, 1, 2, 3, 2 // the version, op, size of the data, MTU and kind of queue pair
	for _, tail := range []string{"hi", "..hi", ".hi"} {
		socket := d.dialRaw(core.DAPL.Socket(l.Addr().AddrPort()))
		succeeds(socket.Write(d.ctx, append(header, tail...)))
		request, err := l.Next(d.within(moment / 10))
		require((err == nil) == (len(tail) != 3) && (err != nil || string(request.Data()) == "hi"), "a request that ends in %q has led to: %v", tail, err)
		socket.Close()
	}
	old := must(d.hosts[0].Listen(core.DAPL.Socket(l.Addr().AddrPort()).Port()))
	defer old.Close()
	for version, words := range []string{5: "another kind of service", 6: "speaks version 6"} {
		if words != "" {
			dialed := d.dialing(f, "dapl://"+d.at(0, port), fabric.DialOptions{}, fabric.ErrVersion, words)
			socket := must(old.Accept(d.ctx))
			succeeds(socket.Write(d.ctx, []byte{0, byte(version), 0, 2}))
			dialed()
			socket.Close()
		}
	}
}
