package api_test

import (
	"strings"
	"testing"
	"time"

	"github.com/etcdpivot/etcdpivot/pkg/api"
)

// utc is a time of one winter's day, as a host far from UTC would hold it.
func utc(hour, minute int) time.Time {
	return time.Date(2025, time.January, 15, hour, minute, 0, 0, time.UTC).In(time.FixedZone("", 7*60*60))
}

func TestScheduleIsDue(t *testing.T) {
	for _, c := range []struct {
		schedule  api.Schedule
		last, now time.Time
		want      bool
	}{
		{"0 2 * * *", utc(1, 0), utc(1, 59), false},
		{"0 2 * * *", utc(1, 0), utc(2, 0), true},
		{"0 2 * * *", utc(2, 0), utc(23, 0), false},
		{"0 2 * * *", utc(-100, 0), utc(1, 0), true},
		{"0 2 * * *", time.Time{}, utc(1, 0), true},
		{"0 2 * * *", utc(3, 0), utc(1, 0), false},
		{"CRON_TZ=Europe/Paris 0 2 * * *", utc(0, 30), utc(1, 0), true},
		{"CRON_TZ=Europe/Paris 0 2 * * *", utc(1, 30), utc(2, 0), false},
		{"@every 30m", utc(1, 10), utc(1, 39), false},
		{"@every 30m", utc(1, 10), utc(1, 40), true},
		{"nonsense", utc(0, 0), utc(100, 0), false},
	} {
		if got := c.schedule.Due(c.last, c.now); got != c.want {
			t.Errorf("%q from %s to %s: got %t", c.schedule, c.last.UTC(), c.now.UTC(), got)
		}
	}
}

func TestWindowIsOpenForItsDuration(t *testing.T) {
	window := api.Window{Schedule: "30 23 * * *", Duration: api.Duration(time.Hour)}
	for now, want := range map[time.Time]bool{utc(23, 29): false, utc(23, 30): true, utc(24, 29): true, utc(24, 30): false} {
		if window.Open(now) != want || !(api.Window{}).Open(now) {
			t.Errorf("at %s the window should be open: %t, and one without a schedule always", now.UTC(), want)
		}
	}
}

func TestSchedulesThatCannotBeKept(t *testing.T) {
	window := func(fields string) string { return "maintenance: {defragmentation: {window: {" + fields + "}}}" }
	for config, want := range map[string]string{
		`backup: {schedule: "0 0 30 2 *"}`:                "that ever comes",
		`backup: {schedule: "0 0 2 * * *"}`:               "five cron fields",
		`backup: {schedule: "CRON_TZ=UTC"}`:               "five cron fields",
		`backup: {schedule: "CRON_TZ=Nowhere 0 2 * * *"}`: "five cron fields",
		window(`schedule: "@every 1h"`):                   "is an interval",
		window(`duration: 2h`):                            "is missing",
	} {
		if _, err := read(minimal + config); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%s: got %v, want %q", config, err, want)
		}
	}
}

func TestDurationIsReadAndWrittenAlike(t *testing.T) {
	good := map[string]api.Duration{
		"1s": api.Duration(time.Second), "1m30s": api.Duration(90 * time.Second), "90m": api.Duration(90 * time.Minute),
		"36h": api.Duration(36 * time.Hour), "365d": api.Duration(365 * 24 * time.Hour),
	}
	checkScalar(t, good, "", "5", "0s", "0d", "999ms", "-1h", "-1d", "1.5d", "1d2h", "d", "999999d", "1y")
	for want, d := range good {
		if got, err := d.MarshalText(); err != nil || string(got) != want {
			t.Errorf("got %s, %v; want %s", got, err, want)
		}
	}
}
