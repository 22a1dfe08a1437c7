package usage

import "testing"

func FuzzFormats(f *testing.F) {
	f.Add("1,0,2,100,50,50,100,150\n1,600,2,100,50,50,100,20")
	f.Add("\ufeffseries,step,cpu_percent,memory_percent\r\nvm_1_2,0,10,20\r\nvm_2_2,3,10,20")
	f.Fuzz(func(t *testing.T, rows string) {
		for format := range Formats {
			trace, _ := read(t, format, rows) // What it refuses is empty.
			for _, series := range trace {
				for _, sample := range series {
					for d, used := range sample.Usage {
						if len(series) != len(trace[0]) || used < 0 || used > sample.Limit[d] {
							t.Fatalf("a series of %d steps has %v", len(series), sample)
						}
					}
				}
			}
		}
	})
}
