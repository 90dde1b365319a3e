// Which bytes of UB each load and store of a SIMD function joins to which bytes of a register.
#include "model/simd_moves.h"

#include "model/simd_runtime.h"

namespace tilemlir_model::simd {
namespace {

int64_t aligned_start(const Transfer& transfer, Address address, int alignment) {
    if (transfer.start % alignment)
        refuse(transfer.site, "misaligned access: {place} must be at a multiple of %ld", transfer.start, alignment);
    if (int64_t step = address.offset + address.step; step % alignment)
        refuse(transfer.site, "misaligned access: the stride or offset of %ld bytes must be a multiple of %ld", 0, step, alignment);
    return transfer.start + address.offset;
}

int bytes_in_memory(Layout layout) {
    switch (layout.kind) {
        case Layout::plain: return kBytes;
        case Layout::one: return layout.size;
        case Layout::doubled: case Layout::twice_as_wide: return kBytes / 2;
        case Layout::halved: case Layout::pairs: return 2 * kBytes;
        case Layout::four_times_as_wide: return kBytes / 4;
        case Layout::block: return kBlock;
        default: return kBytes / kBlock * layout.size;
    }
}

// The element in memory that a lane of the register shows, or -1 for zero.
int element_for(Layout layout, int lane) {
    switch (layout.kind) {
        case Layout::one: return 0;
        case Layout::doubled: return lane / 2;
        case Layout::halved: case Layout::pairs: return 2 * lane;
        case Layout::twice_as_wide: return lane % 2 ? -1 : lane / 2;
        case Layout::four_times_as_wide: return lane % 4 ? -1 : lane / 4;
        case Layout::block: return lane % kBlock;
        default: return lane * layout.size / kBlock;
    }
}

// Writes `count` elements of `size` bytes, each under a bit of the mask. Those bits are `step` apart.
void write_masked(const Transfer& transfer, int64_t address, const uint32_t* cells, int size, const uint32_t* mask, int step,
                  int count) {
    for (int lane = 0; lane < count;) {
        int first = lane;
        while (lane < count && mask[lane * step] == 1) ++lane;
        transfer.write(address + first * size, cells + first * size, (lane - first) * size);
        if (lane == count) return;
        if (uint32_t word = junk_in(mask[lane * step])) {
            uint32_t spoilt[4] = {word, word, word, word};
            transfer.write(address + lane * size, spoilt, size);
        }
        ++lane;
    }
}

bool is_on(Site site, uint32_t bit) {
    if (bit > 1) refuse_junk(site, junk_in(bit), "junk reaches a mask that chooses addresses");
    return bit;
}

int64_t index_at(Site site, const uint32_t* cells, int size) {
    if (uint32_t word = junk_in(cells, size)) refuse_junk(site, word, "junk reaches the indices");
    return bits_in(cells, size);
}

// Unlike a whole register, a single element has no excuse to lie outside its tensor.
void read_chosen(const Transfer& transfer, int64_t address, uint32_t* cells, int size, int64_t index) {
    if (address < transfer.low || address + size > transfer.high)
        refuse(transfer.site, "out-of-range access: the index %ld leads outside the tensor of %ld bytes at {place}",
               transfer.low, index, transfer.high - transfer.low);
    transfer.read(address, cells, size);
}

void check_strides(Site site, Address address, int64_t stride) {
    int64_t repeat = (address.offset + address.step) / kBlock;
    if (stride > 0xFFFF || repeat > 0xFFFF)
        refuse(site, "dataBlockStride is %ld and repeatStride %ld, but each has 16 bits", 0, stride, repeat);
}

void hold(const Transfer& transfer, Stream& stream, int64_t address) {
    stream.start = address, stream.end = (address + kBlock - 1) / kBlock * kBlock, stream.held.maker = transfer.number;
    transfer.read(address, stream.held.cells + address % kBlock, stream.end - address);
}

void require_next(const Transfer& transfer, const Stream& stream) {
    if (transfer.start != stream.end)
        refuse(transfer.site, "the unaligned register holds the bytes before address %ld, but the call goes on at %ld", 0,
               stream.end, transfer.start);
}

}  // namespace

Offset make_offset(Site site, int64_t bytes) {
    instruction(site, {});
    return {bytes, begin_lifetime(site, Scarce::offsets)};
}

Address displaced(const void* pointer, Offset offset, Line line) {
    if (offset.lifetime < 0) refuse({"an access", line}, "the AddrReg does not come from CreateAddrReg");
    instruction({"an access", line}, {});  // So that this use comes after the last register was made.
    extend_lifetime(offset.lifetime, false);
    return {pointer, offset.bytes};
}

void load(Site site, Register& dst, Register* odd, Address address, Layout layout) {
    Transfer transfer(site, address.pointer, false, {}, &dst);
    int bytes = bytes_in_memory(layout), size = layout.size;
    uint32_t cells[2 * kBytes];
    int64_t start = aligned_start(transfer, address, bytes < kBlock ? bytes : kBlock);
    transfer.read(start, layout.kind == Layout::plain ? dst.cells : cells, bytes);
    if (odd == &dst) refuse(site, "the two results must be different registers");
    for (int lane = 0; layout.kind != Layout::plain && lane < kBytes / size; ++lane) {
        int element = element_for(layout, lane);
        for (int byte = 0; byte < size; ++byte) {
            dst.cells[lane * size + byte] = element < 0 ? 0 : cells[element * size + byte];
            if (odd) odd->cells[lane * size + byte] = cells[(element + 1) * size + byte];
        }
    }
    dst.maker = transfer.number;
    if (odd) odd->maker = transfer.number;
}

void store(Site site, Address address, const Register& src, const Register* odd, const Register& mask, Layout layout) {
    Transfer transfer(site, address.pointer, true, {&src, odd, &mask}, &src);
    int bytes = bytes_in_memory(layout), size = layout.size;
    int64_t start = aligned_start(transfer, address, bytes < kBlock ? bytes : kBlock);
    uint32_t cells[2 * kBytes];
    if (layout.kind == Layout::one) return transfer.write(start, src.cells, size);
    if (layout.kind == Layout::pairs) {
        for (int at = 0; at < kBytes; at += size)
            copy(cells + 2 * at, src.cells + at, size), copy(cells + 2 * at + size, odd->cells + at, size);
        return transfer.write(start, cells, bytes);
    }
    int count = bytes / size, step = kBytes / count;
    for (int lane = 0; step != size && lane < count; ++lane) copy(cells + lane * size, src.cells + lane * step, size);
    write_masked(transfer, start, step == size ? src.cells : cells, size, mask.cells, step, count);
}

void load_blocks(Site site, Register& dst, Address address, int64_t stride, const Register& mask, int size) {
    Transfer transfer(site, address.pointer, false, {&mask}, &dst);
    check_strides(site, address, stride);
    int64_t start = aligned_start(transfer, address, kBlock);
    for (int at = 0; at < kBytes; at += kBlock) {
        uint32_t wanted = 0, word = 0;
        for (int lane = at; lane < at + kBlock; lane += size)
            wanted |= mask.cells[lane] == 1, word = worse(word, junk_in(mask.cells[lane]));
        if (wanted) transfer.read(start + at * stride, dst.cells + at, kBlock);
        else fill(dst.cells + at, kBlock, word);
    }
    dst.maker = transfer.number;
}

void store_blocks(Site site, Address address, const Register& src, int64_t stride, const Register& mask, int size) {
    Transfer transfer(site, address.pointer, true, {&src, &mask}, &src);
    check_strides(site, address, stride);
    int64_t start = aligned_start(transfer, address, kBlock);
    for (int at = 0; at < kBytes; at += kBlock)
        write_masked(transfer, start + at * stride, src.cells + at, size, mask.cells + at, size, kBlock / size);
}

void load_mask(Site site, Register& dst, Address address, int bytes) {
    Transfer transfer(site, address.pointer, false, {}, &dst);
    uint32_t cells[2 * kBlock];
    transfer.read(aligned_start(transfer, address, bytes < kBlock ? bytes : kBlock), cells, bytes);
    for (int at = 0; at < kBytes; ++at) {
        int bit = at * bytes / kBlock;
        uint32_t cell = cells[bit / 8];
        dst.cells[at] = cell & kOwn || cell >> (8 + bit % 8) & 1 ? junk_in(cell) : cell >> bit % 8 & 1;
    }
    dst.maker = transfer.number;
}

void store_mask(Site site, Address address, const Register& src, int bytes) {
    Transfer transfer(site, address.pointer, true, {&src}, &src);
    uint32_t cells[kBlock] = {};
    for (int bit = 0; bit < 8 * bytes; ++bit) {
        uint32_t &cell = cells[bit / 8], own = src.cells[bit * kBlock / bytes];
        cell = own > 1 || cell > 0xFF ? worse(junk_in(cell), junk_in(own)) : cell | own << bit % 8;
    }
    transfer.write(aligned_start(transfer, address, bytes), cells, bytes);
}

void open_stream(Site site, Stream& stream, Address address, int size) {
    Transfer transfer(site, address.pointer, false, {}, nullptr);
    hold(transfer, stream, aligned_start(transfer, address, size));
    stream.lifetime = begin_lifetime(site, Scarce::load_streams);
}

void load_stream(Site site, Register& dst, Stream& stream, Address address, int size) {
    Transfer transfer(site, address.pointer, false, {&stream.held}, &dst);
    int64_t start = aligned_start(transfer, address, size);
    if (stream.lifetime < 0 || start < stream.start || start > stream.end)
        refuse(site, "the unaligned register was not prepared for {place}: LoadUnAlignPre must come first", start);
    extend_lifetime(stream.lifetime, false);
    int held = stream.end - start;
    copy(dst.cells, stream.held.cells + start % kBlock, held);
    transfer.read(stream.end, dst.cells + held, kBytes - held);
    dst.maker = transfer.number;
    if (address.step > kBytes) stream.lifetime = -1;  // The next bytes were not among those loaded.
    else if (start + address.step > stream.end) hold(transfer, stream, start + address.step);
}

void store_stream(Site site, Address address, const Register& src, Stream& stream, int size) {
    Transfer transfer(site, address.pointer, true, {&src, &stream.held}, &src);
    int64_t start = aligned_start(transfer, address, size), end = start + address.step;
    if (address.step > kBytes) refuse(site, "the call stores %ld bytes, but a register has %ld", 0, address.step, kBytes);
    if (stream.lifetime < 0) stream.lifetime = begin_lifetime(site, Scarce::store_streams);
    if (stream.start >= stream.end) stream.start = stream.end = start;
    require_next(transfer, stream);
    extend_lifetime(stream.lifetime, true);
    uint32_t cells[kBlock + kBytes];
    int held = start - stream.start, whole = end - end % kBlock > stream.start ? end - end % kBlock - stream.start : 0;
    copy(cells, stream.held.cells, held), copy(cells + held, src.cells, address.step);
    transfer.write(stream.start, cells, whole);
    stream.start += whole, stream.end = end, stream.held.maker = transfer.number;
    copy(stream.held.cells, cells + whole, end - stream.start);
}

void close_stream(Site site, Address address, Stream& stream) {
    Transfer transfer(site, address.pointer, true, {&stream.held}, nullptr);
    if (stream.lifetime < 0) return;  // After a loop that made no trips.
    require_next(transfer, stream);
    transfer.write(stream.start, stream.held.cells, stream.end - stream.start);
    extend_lifetime(stream.lifetime, false);
    stream = {};
}

void gather(Site site, Register& dst, Address address, const Register& index, const Register& mask, int size) {
    Transfer transfer(site, address.pointer, false, {&index, &mask}, &dst);
    int64_t start = aligned_start(transfer, address, kBlock);
    for (int at = 0, width = size == 4 ? 4 : 2; at < kBytes; at += width) {
        bool on = is_on(site, mask.cells[at]);
        int64_t element = on ? index_at(site, index.cells + at, width) : 0;
        fill(dst.cells + at, width, 0);
        if (on) read_chosen(transfer, start + element * size, dst.cells + at, size, element);
    }
    dst.maker = transfer.number;
}

void gather_blocks(Site site, Register& dst, Address address, const Register& index, const Register& mask) {
    Transfer transfer(site, address.pointer, false, {&index, &mask}, &dst);
    int64_t start = aligned_start(transfer, address, kBlock);
    uint32_t cells[kBytes];
    for (int block = 0; block < kBytes / kBlock; ++block) {
        if (!is_on(site, mask.cells[4 * block])) {
            fill(cells + block * kBlock, kBlock, junk(site, "a block outside the mask of"));
            continue;
        }
        int64_t offset = index_at(site, index.cells + 4 * block, 4);
        if (offset % kBlock) refuse(site, "misaligned access: the index %ld must be a multiple of %ld", 0, offset, kBlock);
        read_chosen(transfer, start + offset, cells + block * kBlock, kBlock, offset);
    }
    copy(dst.cells, cells, kBytes);
    dst.maker = transfer.number;
}

void scatter(Site site, Address address, const Register& src, const Register& index, const Register& mask, int size) {
    Transfer transfer(site, address.pointer, true, {&src, &index, &mask}, &src);
    int64_t start = aligned_start(transfer, address, kBlock);
    for (int at = 0, width = size == 4 ? 4 : 2; at < kBytes; at += width)
        if (is_on(site, mask.cells[at]))
            transfer.write(start + index_at(site, index.cells + at, width) * size, src.cells + at, size);
}

}  // namespace tilemlir_model::simd
