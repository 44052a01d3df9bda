package member

import "testing"

func TestWhenAStalledMemberSendsItsClientsAway(t *testing.T) {
	// Each character is a look. The member has moved at "+". Otherwise another member serves at "s", and none does at ".".
	for looks, want := range map[string]int{
		"+ssssssssssss":         9,
		"+ssssssss+ssssssss+":   -1,
		"+....................": -1,
		"+............sss+":     -1,
		"+.....sss.sss.ssss":    17,
	} {
		s, at, got := stall{}, position{}, -1
		for i, look := range looks {
			if look == '+' {
				at.applied++
			}
			if s.look(at, func() bool { return look != '.' }) {
				got = i
				break
			}
		}
		if got != want {
			t.Errorf("%s: they leave at look %d, want %d", looks, got, want)
		}
	}
}
