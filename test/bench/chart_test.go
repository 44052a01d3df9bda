//go:build heavy

package bench

import (
	"bytes"
	"fmt"
	"maps"
	"math"
	"slices"
	"time"
)

const panelWidth, panelHeight, marginLeft, marginTop = 380.0, 240.0, 60.0, 50.0

// chart draws two runs side by side on the same axes: each dot is the slowest request begun in 50 ms.
func chart(ours, stock handOver) []byte {
	var svg bytes.Buffer
	svg.WriteString(`<svg xmlns="http://www.w3.org/2000/svg" width="900" height="340" font-family="sans-serif" font-size="12">` + "\n")
	svg.WriteString(`<rect width="900" height="340" fill="white"/>` + "\n")
	span := math.Ceil(max(ours.removed, stock.removed).Seconds()) + 3
	drawPanel(&svg, marginLeft, span, "etcdpivot", "#1f6fb2", ours)
	drawPanel(&svg, 2*marginLeft+panelWidth, span, "stock etcd, by hand", "#555", stock)
	svg.WriteString("</svg>\n")
	return svg.Bytes()
}

func drawPanel(svg *bytes.Buffer, left, span float64, title, colour string, run handOver) {
	const lead, bucket = 1.0, 50 * time.Millisecond
	x := func(at time.Duration) float64 { return left + (at.Seconds()+lead)/(span+lead)*panelWidth }
	y := func(took time.Duration) float64 {
		return marginTop + panelHeight*(1-math.Log10(max(took.Seconds()*1000, 1))/4.5)
	}
	text := func(x, y float64, anchor, words string) {
		fmt.Fprintf(svg, `<text x="%.0f" y="%.0f" text-anchor="%s">%s</text>`+"\n", x, y, anchor, words)
	}
	line := func(x1, y1, x2, y2 float64, stroke string) {
		fmt.Fprintf(svg, `<path d="M%.0f %.0fL%.0f %.0f" stroke="%s"/>`+"\n", x1, y1, x2, y2, stroke)
	}
	text(left, 20, "start", fmt.Sprintf(`<tspan font-weight="bold">%s:</tspan> %d failed (red), slowest %s`, title, run.Failed, run.Slowest.Round(10*time.Millisecond)))
	for took := time.Millisecond; took <= 10*time.Second; took *= 10 {
		line(left, y(took), left+panelWidth, y(took), "#ddd")
		text(left-6, y(took)+4, "end", took.String())
	}
	for at := time.Duration(0); at.Seconds() <= span; at += 5 * time.Second {
		text(x(at), marginTop+panelHeight+16, "middle", fmt.Sprint(at.Seconds()))
	}
	text(left+panelWidth/2, marginTop+panelHeight+36, "middle", "seconds since the nodes started")
	line(x(run.removed), marginTop-4, x(run.removed), marginTop+panelHeight, "#999")
	text(x(run.removed), marginTop-8, "middle", "bootstrap removed")

	slowest := map[time.Duration]time.Duration{}
	var failed bytes.Buffer
	for _, q := range run.Requests {
		switch at := q.Began.Sub(run.began); {
		case at.Seconds() < -lead || at.Seconds() > span:
		case q.Err != nil:
			fmt.Fprintf(&failed, `<circle cx="%.0f" cy="%.0f" r="4" fill="#d62728"/>`+"\n", x(at), y(q.Took))
		default:
			slowest[at.Truncate(bucket)] = max(slowest[at.Truncate(bucket)], q.Took)
		}
	}
	for _, at := range slices.Sorted(maps.Keys(slowest)) {
		fmt.Fprintf(svg, `<circle cx="%.1f" cy="%.0f" r="1.8" fill="%s"/>`+"\n", x(at), y(slowest[at]), colour)
	}
	svg.Write(failed.Bytes())
}
