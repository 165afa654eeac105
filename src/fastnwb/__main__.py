from fastnwb._command.main import main

raise SystemExit(main())
