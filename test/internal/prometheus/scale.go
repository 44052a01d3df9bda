package prometheus

import (
	"fmt"
	"regexp"
	"strconv"
	"time"

	"github.com/prometheus/common/model"
)

// Scale shortens the times in Prometheus's files, so that a test need not wait for hours.
type Scale struct {
	// Limit, if set, replaces every longer time before it is divided.
	Limit   time.Duration
	Divisor int
}

// Of returns the time that stands for d.
func (s Scale) Of(d time.Duration) time.Duration {
	if s.Limit > 0 {
		d = min(d, s.Limit)
	}
	return (d / time.Duration(s.Divisor)).Round(time.Millisecond)
}

var (
	// duration matches a rule's wait, an interval and a range.
	duration = regexp.MustCompile(`(\bfor: |_interval: |\w\[|\}\[)(\d+[smhd])\b`)
	// age matches a threshold for the time that has passed, such as "> 2 * 3600". A threshold for the time that is left
	// has "<" and is kept, because a test can stage that at once.
	age = regexp.MustCompile(`> (\d+) \* (60|3600|86400)\b`)
)

// Apply shortens every wait, interval, range and age in a config or a rule file.
func (s Scale) Apply(text string) string {
	text = duration.ReplaceAllStringFunc(text, func(match string) string {
		parts := duration.FindStringSubmatch(match)
		// The patterns match only what parses.
		d, _ := model.ParseDuration(parts[2])
		return parts[1] + model.Duration(s.Of(time.Duration(d))).String()
	})
	return age.ReplaceAllStringFunc(text, func(match string) string {
		parts := age.FindStringSubmatch(match)
		count, _ := strconv.Atoi(parts[1])
		unit, _ := strconv.Atoi(parts[2])
		return fmt.Sprint("> ", s.Of(time.Duration(count*unit)*time.Second).Seconds())
	})
}
