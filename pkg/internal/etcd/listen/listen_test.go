package listen

import (
	"errors"
	"go.uber.org/goleak"
	"net"
	"net/netip"
	"slices"
	"strings"
	"syscall"
	"testing"

	"github.com/etcdpivot/etcdpivot/pkg/api"
	"github.com/etcdpivot/etcdpivot/pkg/internal/etcd/process"
	"github.com/etcdpivot/etcdpivot/pkg/internal/state"
)

// absent is reserved for documentation, so no machine has it.
const ownAddress, otherAddress, thirdAddress, absent = "127.23.79.2", "127.23.79.3", "127.23.79.4", "203.0.113.79"

// reservedPort returns addresses at a port that the kernel gives to no other program. A socket that is bound with
// SO_REUSEADDR and does not listen holds it, and leaves a listener free to take it.
func reservedPort(t *testing.T) func(addr string) netip.AddrPort {
	fd, err := syscall.Socket(syscall.AF_INET, syscall.SOCK_STREAM, 0)
	check(t, err)
	t.Cleanup(func() { _ = syscall.Close(fd) })
	check(t, errors.Join(syscall.Bind(fd, &syscall.SockaddrInet4{}), syscall.SetsockoptInt(fd, syscall.SOL_SOCKET, syscall.SO_REUSEADDR, 1)))
	bound, err := syscall.Getsockname(fd)
	check(t, err)
	return func(addr string) netip.AddrPort {
		return netip.AddrPortFrom(netip.MustParseAddr(addr), uint16(bound.(*syscall.SockaddrInet4).Port))
	}
}

func occupy(t *testing.T, at netip.AddrPort) {
	l, err := net.Listen("tcp", at.String())
	check(t, err)
	t.Cleanup(func() { _ = l.Close() })
}

// servesAt checks that a connection to each address comes out of l, and that closing l frees them all.
func servesAt(t *testing.T, l net.Listener, addresses ...netip.AddrPort) {
	t.Helper()
	for _, at := range addresses {
		dialled, err := net.Dial("tcp", at.String())
		check(t, err)
		accepted, err := l.Accept()
		check(t, err)
		if got := accepted.LocalAddr().String(); got != at.String() {
			t.Errorf("dialled %s, and accepted at %s", at, got)
		}
		check(t, errors.Join(dialled.Close(), accepted.Close()))
	}
	check(t, l.Close())
	if _, err := l.Accept(); !errors.Is(err, net.ErrClosed) {
		t.Errorf("after Close, Accept gives %v", err)
	}
	for _, at := range addresses {
		occupy(t, at)
	}
}

func TestAMemberUsesTheExtraAddressesThatItsHostHas(t *testing.T) {
	parse := func(text string) (list []netip.AddrPort) {
		for at := range strings.FieldsSeq(text) {
			list = append(list, netip.MustParseAddrPort(at))
		}
		return list
	}
	host := process.Host{Address: netip.MustParseAddr(ownAddress), Ports: api.Ports{Client: 2379}}
	extra := parse("127.0.0.1:2379 " + absent + ":2379 0.0.0.0:4001 127.0.0.1:2379 " + ownAddress + ":2379")
	if got, want := ClientAddresses(host, state.Settings{ExtraAddresses: extra}), parse(ownAddress+":2379 127.0.0.1:2379 0.0.0.0:4001"); !slices.Equal(got, want) {
		t.Errorf("got %s, want %s", got, want)
	}
}

func TestEveryClientAddressIsServed(t *testing.T) {
	at, second := reservedPort(t), reservedPort(t)
	all := []netip.AddrPort{at(ownAddress), at(otherAddress), second(ownAddress)}
	l, unbound, err := ForClients(all)
	if check(t, err); len(unbound) > 0 {
		t.Error(unbound)
	}
	servesAt(t, l, all...)
}

func TestAWildcardCoversTheOtherAddressesOfItsPort(t *testing.T) {
	at, second := reservedPort(t), reservedPort(t)
	l, unbound, err := ForClients([]netip.AddrPort{at(ownAddress), at(otherAddress), second(ownAddress), at("0.0.0.0"), at("::")})
	if check(t, err); len(unbound) > 0 {
		t.Error(unbound)
	}
	servesAt(t, l, at(ownAddress), at(otherAddress), at(thirdAddress), second(ownAddress))
}

func TestAnExtraAddressThatCannotBeBoundIsOnlyNoted(t *testing.T) {
	for extra, want := range map[string]string{otherAddress: "another program holds", "0.0.0.0": "another program holds", absent: "assign requested address"} {
		at := reservedPort(t)
		occupy(t, at(otherAddress))
		l, unbound, err := ForClients([]netip.AddrPort{at(ownAddress), at(extra), at(thirdAddress)})
		if check(t, err); len(unbound) != 1 || !strings.Contains(unbound[0], at(extra).String()) || !strings.Contains(unbound[0], want) {
			t.Errorf("%s: got %q, want %q", extra, unbound, want)
		}
		servesAt(t, l, at(ownAddress), at(thirdAddress))
	}
}

func TestTheHostsOwnAddressMustBeFree(t *testing.T) {
	at, second := reservedPort(t), reservedPort(t)
	occupy(t, at(ownAddress))
	if _, _, err := ForClients([]netip.AddrPort{at(ownAddress), second("0.0.0.0")}); err == nil || !strings.Contains(err.Error(), "ports.client") {
		t.Errorf("got %v", err)
	}
	// The wildcard was bound first, and has been let go.
	occupy(t, second(otherAddress))
}

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

func check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}
