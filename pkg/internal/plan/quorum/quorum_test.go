package quorum

import "testing"

// votersOf reads a letter for each voter: u is up, d is down, and b is up but disrupted. The first has the ID 1.
func votersOf(letters string) (v Voters) {
	for i, letter := range letters {
		v = v.Adding(Voter{ID: uint64(i + 1), Up: letter != 'd', Disrupted: letter != 'u'})
	}
	return v
}

func TestSpare(t *testing.T) {
	for _, c := range []struct {
		voters                       string
		now, removed, stopped, added int
	}{
		{"u", 0, -1, -1, 0},
		{"uu", 0, 0, -1, 1},
		{"uuu", 1, 0, 0, 1},
		{"duu", 0, 0, 0, 0},
		{"uud", 0, -1, -1, 0},
		{"udd", -1, -2, -2, -1},
		{"uuuu", 1, 1, 0, 2},
		{"uuuud", 1, 0, 0, 1},
	} {
		v := votersOf(c.voters)
		got := [4]int{v.Removing(1).Spare(), v.Stopping(1).Spare(), v.Adding(Voter{ID: 9, Up: true}).Spare(), v.Spare()}
		if want := [4]int{c.removed, c.stopped, c.added, c.now}; got != want || v.Holds() != (c.now >= 0) {
			t.Errorf("%s without its first, with that stopped, with one more, and as it is: %v to spare, want %v", c.voters, got, want)
		}
	}
}

func TestOnlyAnotherVoterBlocks(t *testing.T) {
	for voters, want := range map[string]uint64{"uuu": 0, "duu": 0, "buu": 0, "uub": 3, "udb": 2} {
		if got, found := votersOf(voters).Blocker(1); got != want || found != (want != 0) {
			t.Errorf("the first of %s is blocked by %d, want %d", voters, got, want)
		}
	}
}
