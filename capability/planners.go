package capability

import (
	"github.com/ggmlcap/ggmlcap/routing"
	"github.com/ggmlcap/ggmlcap/routing/cpuplan"
	"github.com/ggmlcap/ggmlcap/routing/cudaplan"
	"github.com/ggmlcap/ggmlcap/routing/metalplan"
)

var planners = map[routing.Backend]routing.Planner{
	routing.Metal: metalplan.Planner{},
	routing.CUDA:  cudaplan.Planner{},
	routing.CPU:   cpuplan.Planner{},
}
