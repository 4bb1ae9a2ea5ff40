import java.util.ArrayList;
import java.util.List;

/** Makes ten fields at each step and keeps some: `Simulation KEPT SECONDS`. */
public class Simulation {
    static final List<double[]> history = new ArrayList<>();
    static double[] latest;

    public static void main(String[] arguments) throws InterruptedException {
        for (int step = 0; step < 40 * Integer.parseInt(arguments[1]); step++) {
            for (int field = 0; field < 10; field++) {
                latest = new double[10_000];
                if (field < Integer.parseInt(arguments[0])) history.add(latest);
            }
            Thread.sleep(25);
        }
    }
}
