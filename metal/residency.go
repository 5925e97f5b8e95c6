package metal

import "sync"

// residency keeps the device's buffers wired between command buffers, which spares the first one after a pause a long
// delay. Before macOS 15, and on virtual GPUs, there is no set and its methods do nothing.
type residency struct {
	set object

	mu sync.Mutex
	// grown says that buffers were added since the last commit.
	grown bool
}

func (r *residency) open(m *messenger, device object) {
	class := m.class("MTLResidencySetDescriptor")
	// Under the validation layer, asking an older GPU for a set ends the process.
	if class == 0 || !m.ask(device, selSupportsFamily, familyApple6) || !m.understands(device, selNewResidencySetWithDescriptor) {
		return
	}
	descriptor := m.get(class, selNew)
	r.set = m.get(device, selNewResidencySetWithDescriptor, uintptr(descriptor), m.errorSlot())
	m.release(descriptor)
}

func (r *residency) attach(m *messenger, queue object) {
	if r.set != 0 {
		m.send(queue, selAddResidencySet, uintptr(r.set))
	}
}

func (r *residency) detach(m *messenger, queue object) {
	if r.set != 0 {
		m.send(queue, selRemoveResidencySet, uintptr(r.set))
	}
}

func (r *residency) add(m *messenger, buffer object) {
	if r.set == 0 {
		return
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	m.send(r.set, selAddAllocation, uintptr(buffer))
	r.grown = true
}

// remove commits at once, since until then the set keeps the buffer alive.
func (r *residency) remove(m *messenger, buffer object) {
	if r.set == 0 {
		return
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	m.send(r.set, selRemoveAllocation, uintptr(buffer))
	m.send(r.set, selCommit)
}

// settle commits all additions together, before work that may use them.
func (r *residency) settle(m *messenger) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.grown {
		m.send(r.set, selCommit)
		m.send(r.set, selRequestResidency)
		r.grown = false
	}
}

func (r *residency) close(m *messenger) {
	if r.set != 0 {
		m.send(r.set, selEndResidency)
		m.release(r.set)
		r.set = 0
	}
}
