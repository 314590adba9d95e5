package trace

import (
	"bytes"
	"fmt"
	"slices"
)

// The plot's frame, in pixels.
const left, top, width, height = 50.0, 45.0, 830.0, 260.0

// Plot draws the nodes that were held at each step, a fraction of a day, against the trace's own count. It returns SVG.
func Plot(outages []Outage, held []int, step float64) []byte {
	faulty := make([]int, len(held))
	for i := range faulty {
		faulty[i] = Count(outages, float64(i)*step)
	}
	most, days := (slices.Max(slices.Concat(held, faulty, []int{0}))/10+1)*10, float64(len(held))*step
	x := func(day float64) float64 { return left + width*day/days }
	y := func(count int) float64 { return top + height*(1-float64(count)/float64(most)) }

	svg := bytes.NewBufferString(`<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 900 350" font-family="sans-serif" font-size="13">` + "\n" +
		`<title>Nodes out of service, by day</title><rect width="900" height="350" fill="white"/>` + "\n")
	label := func(x, y float64, anchor, color, text string) {
		fmt.Fprintf(svg, `<text x="%.0f" y="%.0f" text-anchor="%s" fill="%s">%s</text>`+"\n", x, y, anchor, color, text)
	}
	for count := 0; count <= most; count += 10 {
		fmt.Fprintf(svg, `<path d="M%g %.0fh%g" stroke="#ddd"/>`, left, y(count), width)
		label(left-8, y(count)+4, "end", "#333", fmt.Sprint(count))
	}
	for day := 0.0; day < days; day += 30 {
		label(x(day), top+height+18, "middle", "#333", fmt.Sprint(day))
	}
	label(left+width/2, top+height+38, "middle", "#333", "day of the trace")
	for i, line := range []struct {
		name, color string
		counts      []int
	}{{"Nodes that gpuward holds", "#d95f02", held}, {"Servers with a fault in the trace", "#1f4e9c", faulty}} {
		label(left+float64(i)*220, top-18, "start", line.color, line.name)
		fmt.Fprintf(svg, `<path fill="none" stroke="%s" stroke-width="1.2" d="M%g %g`, line.color, left, y(0))
		for at, count := range line.counts {
			if at == 0 || count != line.counts[at-1] {
				fmt.Fprintf(svg, "H%.1fV%.1f", x(float64(at)*step), y(count))
			}
		}
		fmt.Fprintf(svg, `H%g"/>`+"\n", left+width)
	}
	return append(svg.Bytes(), "</svg>\n"...)
}
