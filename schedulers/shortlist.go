package schedulers

// candidate is a machine that fitted when it had the score's stamp.
type candidate struct {
	slot       int32
	neighbours uint32
	score
}

func (c *candidate) before(other *candidate) bool {
	switch {
	case c.preference != other.preference:
		return c.preference > other.preference
	case c.neighbours != other.neighbours:
		return c.neighbours < other.neighbours
	}
	return c.waste < other.waste
}

// shortlist is a heap with the best candidate on top. With container/heap each push would allocate.
type shortlist []candidate

func (s shortlist) top() *candidate { return &s[0] }

func (s *shortlist) push(c candidate) {
	*s = append(*s, c)
	list, at := *s, len(*s)-1
	for ; at > 0 && c.before(&list[(at-1)/2]); at = (at - 1) / 2 {
		list[at] = list[(at-1)/2]
	}
	list[at] = c
}

func (s *shortlist) pop() candidate {
	top, last := (*s)[0], (*s)[len(*s)-1]
	if *s = (*s)[:len(*s)-1]; len(*s) > 0 {
		s.replaceTop(last)
	}
	return top
}

func (s shortlist) replaceTop(c candidate) {
	at := 0
	for child := 1; child < len(s); at, child = child, 2*child+1 {
		if child+1 < len(s) && s[child+1].before(&s[child]) {
			child++
		}
		if !s[child].before(&c) {
			break
		}
		s[at] = s[child]
	}
	s[at] = c
}
