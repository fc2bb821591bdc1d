// QuPath's startup script: adds Extensions > slidequery. Run setup.groovy once to make it so.
def folder = new File(getProperty('qupath.script.file')).parent
def gui = qupath.lib.gui.QuPathGUI.instance
def library = new GroovyClassLoader(getClass().classLoader)
library.addClasspath(folder)

// Compiling takes a few seconds, and this is the JavaFX thread.
Thread.startDaemon('slidequery') { library.loadClass('slidequery.app.Menu').install(gui, true) }
return
