// Prints docs/operators.md.

#include <cstdio>

#include "network/lower.h"

int main() { return std::fputs(tk::describe_operators().c_str(), stdout) < 0 ? 1 : 0; }
