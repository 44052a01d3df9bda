package admintest

import (
	"context"
	"errors"
	"net"
)

// pipeListener accepts connections in memory. Waiting for a socket would stop the clock of testing/synctest.
type pipeListener struct {
	conns  chan net.Conn
	closed chan struct{}
}

func (l pipeListener) Addr() net.Addr { return &net.TCPAddr{} }

func (l pipeListener) Close() error {
	close(l.closed)
	return nil
}

func (l pipeListener) Accept() (net.Conn, error) {
	select {
	case conn := <-l.conns:
		return conn, nil
	case <-l.closed:
		return nil, net.ErrClosed
	}
}

func (l pipeListener) dial(ctx context.Context) (net.Conn, error) {
	client, server := bufferedPipe()
	err := net.ErrClosed
	select {
	case l.conns <- server:
		return client, nil
	case <-l.closed:
	case <-ctx.Done():
		err = ctx.Err()
	}
	return nil, errors.Join(err, client.Close(), server.Close())
}

// bufferedPipe is net.Pipe with a buffer in each direction, as a socket has. Without one, two TLS ends that close
// at the same moment would each wait for the other to read its last record.
func bufferedPipe() (client, server net.Conn) {
	client, near := net.Pipe()
	far, server := net.Pipe()
	go relay(far, near)
	go relay(near, far)
	return client, server
}

// relay passes on all that src writes, and then its end.
func relay(dst, src net.Conn) {
	chunks := make(chan []byte, 1024)
	go func() {
		defer close(chunks)
		for {
			chunk := make([]byte, 4096)
			n, err := src.Read(chunk)
			if err != nil {
				return
			}
			chunks <- chunk[:n]
		}
	}()
	for chunk := range chunks {
		// A write fails only once the reader has closed, which the relay in the other direction passes on.
		_, _ = dst.Write(chunk)
	}
	_ = dst.Close()
}
