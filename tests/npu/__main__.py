import sys

from tests.npu.run import main

if __name__ == "__main__":
    sys.exit(main())
