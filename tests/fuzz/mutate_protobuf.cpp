// Most changes to the bytes of a protobuf file break a length, and the reader refuses it at once.
// This changes one field at any depth and mends the lengths around it, so that lowering is reached.

#include <array>
#include <protozero/varint.hpp>
#include <random>
#include <string>
#include <vector>

extern "C" size_t LLVMFuzzerMutate(char* data, size_t size, size_t max_size);

namespace {

enum WireType : uint8_t { kVarint = 0, kFixed64 = 1, kBytes = 2, kFixed32 = 5 };

struct Field {
  uint64_t key;
  uint64_t number = 0;
  std::string bytes;

  uint64_t wire_type() const { return key % 8; }
};

/// Empty if it is no message.
std::vector<Field> decode(const std::string& message) try {
  std::vector<Field> fields;
  const char* end = message.data() + message.size();
  for (const char* at = message.data(); at != end;) {
    Field& field = fields.emplace_back(Field{protozero::decode_varint(&at, end)});
    uint64_t size = 0;
    switch (field.wire_type()) {
      case kVarint: field.number = protozero::decode_varint(&at, end); break;
      case kFixed64: size = 8; break;
      case kBytes: size = protozero::decode_varint(&at, end); break;
      case kFixed32: size = 4; break;
      default: return {};
    }
    if (field.key < 8 || size > static_cast<uint64_t>(end - at)) return {};
    field.bytes.assign(at, size);
    at += size;
  }
  return fields;
} catch (const protozero::exception&) {
  return {};
}

std::string encode(const std::vector<Field>& fields) {
  std::string message;
  const auto add = [&](uint64_t n) { protozero::write_varint(std::back_inserter(message), n); };
  for (const Field& field : fields) {
    add(field.key);
    if (field.wire_type() == kVarint) add(field.number);
    if (field.wire_type() == kBytes) add(field.bytes.size());
    message += field.bytes;
  }
  return message;
}

void mutate_bytes(std::string& bytes, size_t growth) {
  const size_t size = bytes.size();
  bytes.resize(size + growth);
  bytes.resize(LLVMFuzzerMutate(bytes.data(), size, bytes.size()));
}

uint64_t odd_number(std::mt19937& random) {
  constexpr std::array<int64_t, 8> kEdges = {255,       65536,     INT32_MAX, int64_t{1} << 32,
                                             INT32_MIN, INT64_MAX, INT64_MIN, int64_t{1} << 62};
  if (random() % 4 == 0) return kEdges[random() % kEdges.size()];
  return static_cast<int64_t>(random() % (random() % 2 == 0 ? 8 : 32)) - 3;
}

void mutate(std::string& message, std::mt19937& random) {
  std::vector<Field> fields = decode(message);
  if (fields.empty()) return mutate_bytes(message, 8);
  // The larger of two, since that is where the nodes and the shapes are.
  size_t at = random() % fields.size();
  const size_t other = random() % fields.size();
  if (fields[other].bytes.size() > fields[at].bytes.size()) at = other;

  Field& field = fields[at];
  switch (random() % 32) {
    case 0: fields.erase(fields.begin() + at); break;
    case 1: fields.push_back(Field(field)); break;
    case 2: field = Field(fields[other]); break;
    case 3: field = {field.key, 0, field.wire_type() == kBytes ? "" : field.bytes}; break;
    default:
      if (field.wire_type() == kVarint) {
        field.number = odd_number(random);
      } else if (field.wire_type() == kBytes) {
        mutate(field.bytes, random);
      } else {
        LLVMFuzzerMutate(field.bytes.data(), field.bytes.size(), field.bytes.size());
      }
  }
  message = encode(fields);
}

}  // namespace

extern "C" size_t LLVMFuzzerCustomMutator(char* data, size_t size, size_t max_size, unsigned seed) {
  std::mt19937 random(seed);
  if (random() % 8 == 0) return LLVMFuzzerMutate(data, size, max_size);
  std::string message(data, size);
  mutate(message, random);
  return message.copy(data, max_size);
}
