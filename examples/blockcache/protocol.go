package main

import (
	"encoding/binary"
	"errors"

	"github.com/fabric/fabric"
)

// BlockSize is the length of every block.
const BlockSize = 16 << 10

type verb byte

const (
	get verb = iota // the server writes the block to the grant
	put             // the server reads the block from the grant
)

// A request carries no block, only the right to reach the client's buffer for it.
type request struct {
	verb  verb
	tag   uint64 // of the reply
	block uint64
	grant fabric.Key
}

const (
	headerSize  = 1 + 8 + 8
	requestSize = headerSize + fabric.KeySize
)

// A reply is an empty tagged message, whose Data is one of these.
const (
	statusOK uint64 = iota
	statusMiss
	statusFailed
)

func (r request) MarshalBinary() ([]byte, error) {
	b := append(make([]byte, 0, requestSize), byte(r.verb))
	b = binary.BigEndian.AppendUint64(b, r.tag)
	b = binary.BigEndian.AppendUint64(b, r.block)
	return r.grant.AppendBinary(b)
}

func (r *request) UnmarshalBinary(b []byte) error {
	if len(b) != requestSize || verb(b[0]) > put {
		return errors.New("not a request")
	}
	r.verb, r.tag, r.block = verb(b[0]), binary.BigEndian.Uint64(b[1:]), binary.BigEndian.Uint64(b[9:])
	return r.grant.UnmarshalBinary(b[headerSize:])
}
