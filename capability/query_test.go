package capability_test

import (
	"bufio"
	"bytes"
	"encoding/json/jsontext"
	"encoding/json/v2"
	"io"
	"runtime"
	"slices"
	"strings"
	"testing"
	"testing/iotest"

	"github.com/google/jsonschema-go/jsonschema"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/text/encoding/unicode"

	"github.com/ggmlcap/ggmlcap/capability"
)

func query(tb testing.TB, requests string) string {
	tb.Helper()
	var answers strings.Builder
	require.NoError(tb, capability.Query(strings.NewReader(requests), &answers, nil))
	return answers.String()
}

func TestMalformedRequestsAreRefused(t *testing.T) {
	cases := readLines[malformedCase](t, "../testdata/oracle/malformed.jsonl")
	require.Len(t, cases, 43)
	for _, c := range cases {
		var failure *capability.RequestError
		assert.ErrorAs(t, capability.Query(strings.NewReader(c.Text), io.Discard, nil), &failure, c.Why)
		assert.Error(t, json.Unmarshal([]byte(c.Text), new(capability.Request)), c.Why)
		t.Logf("%s: %v", c.Why, failure)
	}
}

func TestSavedFormsGiveTheSameAnswers(t *testing.T) {
	var clean, pretty, sorted string
	for _, c := range oracleCases(t)[:200] {
		clean += string(c.Request) + "\n"
		require.NoError(t, c.Request.Indent())
		pretty += string(c.Request) + "\n\n"
		require.NoError(t, c.Request.Format(jsontext.ReorderRawObjects(true)))
		sorted += string(c.Request)
	}
	utf16, err := unicode.UTF16(unicode.LittleEndian, unicode.UseBOM).NewEncoder().String(pretty)
	require.NoError(t, err)
	want := query(t, clean)
	for name, text := range map[string]string{
		"pretty":       pretty,
		"sorted keys":  sorted,
		"BOM and CRLF": "\ufeff" + strings.ReplaceAll(pretty, "\n", "\r\n"),
		"UTF-16":       utf16,
		"escapes":      strings.ReplaceAll(clean, `"prompt"`, `"\u0070rompt"`),
	} {
		assert.True(t, want == query(t, text), name)
	}
	var trickled strings.Builder
	require.NoError(t, capability.Query(iotest.OneByteReader(strings.NewReader(sorted)), &trickled, nil))
	assert.True(t, want == trickled.String(), "a byte at a time")
}

func TestBadRequestIsNamedAndEarlierAnswersArrive(t *testing.T) {
	good := string(oracleCases(t)[0].Request) + "\n"
	for bad, want := range map[string]string{
		"\n{\n\"schema_version\": -1}\n\n": "request 3, line 5: schema_version: want an integer from 0 to 4294967295 in plain digits, got -1",
		"{\n\n\n]\n":                       "request 3, line 6: ",
		`{"invocation":{"m":1.5,"entrypoint":"dense_auto"}}`: "request 3, line 3: invocation.m: want an integer",
		`{"options":{"fast":true}}`:                          `request 3, line 3: options: unknown field "fast"`,
		`{"x":"` + strings.Repeat("a", 10) + `"}`:            `request 3, line 3: unknown field "x"`,
		`{"workload":"` + strings.Repeat("a", 4<<20):         "at most 1048576 bytes",
	} {
		var answers strings.Builder
		assert.ErrorContains(t, capability.Query(strings.NewReader(good+good+bad+good), &answers, nil), want)
		assert.Equal(t, query(t, good+good), answers.String())
	}
}

func TestQueryAnswersBeforeItWaits(t *testing.T) {
	requests, ask := io.Pipe()
	replies, answers := io.Pipe()
	done := make(chan error)
	go func() { done <- capability.Query(requests, answers, nil) }()
	lines := bufio.NewReader(replies)
	for _, c := range oracleCases(t)[:3] {
		_, err := ask.Write(append(c.Request, '\n'))
		require.NoError(t, err)
		line, err := lines.ReadString('\n')
		require.NoError(t, err)
		assert.Equal(t, query(t, string(c.Request)), line)
	}
	require.NoError(t, ask.Close())
	require.NoError(t, <-done)
}

// heapWatch takes answers, and notes the live heap at every 64th write.
type heapWatch struct {
	writes int
	sizes  []uint64
}

func (w *heapWatch) Write(answers []byte) (int, error) {
	if w.writes++; w.writes%64 == 0 {
		var memory runtime.MemStats
		runtime.GC()
		runtime.ReadMemStats(&memory)
		w.sizes = append(w.sizes, memory.HeapAlloc)
	}
	return len(answers), nil
}

func TestALongStreamTakesConstantMemory(t *testing.T) {
	_, stream := oracleRequests(t)
	var copies []io.Reader
	for range 15 {
		copies = append(copies, bytes.NewReader(stream))
	}
	var watch heapWatch
	require.NoError(t, capability.Query(io.MultiReader(copies...), &watch, nil))
	require.Greater(t, len(watch.sizes), 10)
	assert.Less(t, slices.Max(watch.sizes), watch.sizes[0]+256<<10)
}

func TestPlansSurviveJSON(t *testing.T) {
	requests, _ := oracleRequests(t)
	for i, request := range requests[:500] {
		request.Options.Exact = i%2 == 0
		want := capability.Answer(request)
		text, err := json.Marshal(want)
		require.NoError(t, err)
		assert.Contains(t, string(text), `"ggml_type":"`+request.Type.String()+`"`)
		var got capability.Plan
		require.NoError(t, json.Unmarshal(text, &got, json.RejectUnknownMembers(true)))
		require.Equal(t, want, got)
	}
}

func TestRequestSchema(t *testing.T) {
	text, err := capability.RequestSchema()
	require.NoError(t, err)
	var schema jsonschema.Schema
	require.NoError(t, schema.UnmarshalJSON(text))
	resolved, err := schema.Resolve(nil)
	require.NoError(t, err)
	validate := func(text []byte) error {
		var value any
		require.NoError(t, json.Unmarshal(text, &value))
		return resolved.Validate(value)
	}
	for _, c := range oracleCases(t)[:200] {
		require.NoError(t, validate(c.Request))
		require.Error(t, validate(bytes.Replace(c.Request, []byte(`"entrypoint"`), []byte(`"entry"`), 1)))
	}
}
