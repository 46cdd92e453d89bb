package proto

import (
	"github.com/fabric/fabric/proto/internal/cm"
	"github.com/fabric/fabric/proto/internal/link"
	"github.com/fabric/fabric/proto/internal/link/tcp"
	"github.com/fabric/fabric/proto/internal/rdma"
	"github.com/fabric/fabric/proto/internal/wire"
)

// A pairLink gives the streams of package rdma the Info of what they are.
type pairLink struct {
	link.Link
	channel *rdma.Channel
}

func (l pairLink) Send(f *wire.Frame, p *link.Payload) {
	if f.Type == wire.Goodbye {
		l.channel.Part()
	}
	l.Link.Send(f, p)
}

func (e *Engine) openLink(made *cm.Established) link.Link {
	socket, codec := rdma.Unwrap(made.Socket), wire.Codec{BigEndian: made.BigEndian}
	if made.Version > 0 {
		codec.Dialect = wire.Native
	}
	l := tcp.New(&e.env.Env, socket, codec)
	info := l.Info()
	info.Local, info.Remote = made.Socket.LocalAddr(), made.Socket.RemoteAddr()
	if pair, ok := socket.(rdma.Movable); ok {
		info.Device = pair.Where()
	}
	if made.Bare {
		info.Dialect, info.MaxTransfer, info.DataBits = wire.LibfabricVerbs, e.cfg.MaxBareMessage, 32
	}
	if rdma.OnIWARP(socket) {
		info.DataBits = 0
	}
	if channel, ok := socket.(*rdma.Channel); ok {
		info.NIC = channel
		return pairLink{l, channel}
	}
	return l
}
