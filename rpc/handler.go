package rpc

import (
	"context"
	"fmt"

	"github.com/fabric/fabric"
)

// A Handler answers a call. Its context ends with the caller's, or with the connection.
//
// The reply is sent from where it lies after the handler has returned, so its bytes must not change
// any more. An error crosses the wire as its text and its [CodeOf]. A panic fails only this call.
type Handler func(ctx context.Context, r *Request) (reply []byte, err error)

// A ServerInterceptor runs around the handler of each call.
type ServerInterceptor func(ctx context.Context, r *Request, next Handler) (reply []byte, err error)

// A Request is a call as its handler sees it. The handler may keep or change Body and Metadata.
type Request struct {
	Method   string
	Body     []byte
	Metadata Metadata // nil if there is none
	Bulk     Bulk

	// Peer is the caller's connection as it was when it was made. It has the caller's address, and
	// with TLS its verified certificates. All calls on that connection share it.
	Peer *fabric.ConnInfo
}

// Bulk is the buffer that a caller has lent, as [Call.Bulk]. It can be reached until the call
// returns there.
type Bulk struct {
	conn *fabric.Conn
	key  fabric.Key
}

// Len returns the length of the buffer, or 0 if the call has lent none.
func (b Bulk) Len() int { return keyLen(b.key) }

// Read fills buf from the caller's buffer, starting at offset.
func (b Bulk) Read(ctx context.Context, offset int, buf []byte) error {
	return b.move(ctx, fabric.Read, offset, buf)
}

// Write copies buf to the caller's buffer, starting at offset.
func (b Bulk) Write(ctx context.Context, offset int, buf []byte) error {
	return b.move(ctx, fabric.Write, offset, buf)
}

func (b Bulk) move(ctx context.Context, kind fabric.Kind, offset int, buf []byte) error {
	switch {
	case offset < 0 || len(buf) > b.Len()-offset:
		return fmt.Errorf("%w: %d bytes at offset %d are not within the %d that the call has lent", Invalid, len(buf), offset, b.Len())
	case len(buf) == 0:
		return nil
	}
	_, err := b.conn.Do(ctx, fabric.Op{Kind: kind, Key: b.key, Offset: uint64(offset), Buf: buf})
	return err
}
